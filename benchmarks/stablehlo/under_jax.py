"""`python under_jax.py FOLDER...`: runs exported steps on JAX's first device. It needs nothing but JAX."""

import json
import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax.extend import backend


def arrays_in(file: Path) -> list[np.ndarray]:
    with np.load(file) as stored:
        return list(stored.values())


def run(folder: Path) -> bool:
    facts, device = json.loads((folder / "step.json").read_text()), jax.devices()[0]
    program = backend.get_backend().compile_and_load(
        (folder / "step.mlir").read_text(), [device], backend.get_compile_options(1, 1)
    )
    count, initial = facts["variables"], arrays_in(folder / "inputs.npz")
    inputs = [jax.device_put(array, device, may_alias=False) for array in initial]
    batches, outputs = inputs[:-count], program.execute(inputs)

    # A variable is judged by how far the steps moved it, or leaving it alone would pass.
    expected = arrays_in(folder / "expected.npz")
    starts = [0] * (len(expected) - count) + initial[-count:]
    error = max(
        np.linalg.norm(np.asarray(found) - wanted) / (np.linalg.norm(wanted - start) + 1e-30)
        for found, wanted, start in zip(outputs, expected, starts, strict=True)
    )
    seconds = []
    for _ in range(20):
        began = time.perf_counter()
        outputs = jax.block_until_ready(program.execute([*batches, *outputs[-count:]]))
        seconds.append(time.perf_counter() - began)
    print(
        f"{folder.name} on {device.device_kind}: {facts['rows'] / np.median(seconds):,.0f} rows/s "
        f"(TensorFlow, where it was exported: {facts['tensorflow_rows_per_second']:,.0f}); relative error {error:.1e}"
    )
    return bool(error < (1e-3 if device.platform == "cpu" else 5e-2))  # a GPU multiplies in TF32


if __name__ == "__main__":
    agreements = [run(Path(folder)) for folder in sys.argv[1:]]
    sys.exit(0 if agreements and all(agreements) else "The results differ from TensorFlow's.")
