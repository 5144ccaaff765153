"""Wide & deep as DeepCTR-Torch's WDL, through its own `fit`.

Settings: Adagrad at 0.02, no shuffling and no L2, which would touch every row at every step. Its embeddings
are switched to sparse gradients, which is faster than dense ones under fused Adagrad.
"""

import sys
from itertools import islice
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from benchmarks.data import CATEGORICALS, COUNTS
from benchmarks.peers import prepared
from benchmarks.peers.protocol import EMBEDDING_DIM, HIDDEN, WARM_UP_STEPS, Trial, arguments
from benchmarks.peers.torch_loop import DEVICE

STEPS_PER_FIT = 64  # `fit` wants its rows in memory


def build(learning_rate: float) -> Any:
    # Importing the package asks the network for its latest version, and that is all this module does.
    sys.modules["deepctr_torch.utils"] = SimpleNamespace(check_version=lambda version: None)
    from deepctr_torch.inputs import DenseFeat, SparseFeat
    from deepctr_torch.models import WDL

    features = [SparseFeat(name, prepared.BUCKETS, EMBEDDING_DIM) for name in CATEGORICALS]
    features.append(DenseFeat("counts", len(COUNTS)))
    model = WDL(features, features, HIDDEN, l2_reg_linear=0, l2_reg_embedding=0, init_std=0.01, device=DEVICE)
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.sparse = True
    model.compile(torch.optim.Adagrad(model.parameters(), learning_rate), "binary_crossentropy")
    return model


def columns(batches: list[prepared.Batch]) -> tuple[list[np.ndarray], np.ndarray]:
    ids, counts, labels = (np.concatenate([batch[name] for batch in batches]) for name in ("ids", "counts", "label"))
    return [*(ids % prepared.BUCKETS).astype(np.float32).T, counts], labels


def main() -> None:
    options = arguments(__doc__, learning_rate=0.02).parse_args()
    trial = Trial(options, prepared.clicks)
    model = build(options.learning_rate)
    size, batches = trial.records.batch_size, trial.records.batches("train", options.max_steps)

    def fit(chunk: list[prepared.Batch]) -> None:
        model.fit(*columns(chunk), batch_size=size, shuffle=False, verbose=0)

    fit(list(islice(batches, WARM_UP_STEPS)))
    trial.start(WARM_UP_STEPS)
    while chunk := list(islice(batches, STEPS_PER_FIT)):
        fit(chunk)
    trial.stop()

    inputs, _ = columns(list(trial.records.batches(options.split)))
    trial.report(model.predict(inputs, size))


if __name__ == "__main__":
    main()
