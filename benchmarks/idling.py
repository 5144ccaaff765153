"""Prints a job's training speed on the first GPU, or else the CPU, and the share of time that it waits for the host.

That share compares steps on batches that the host delivers with the same steps on batches that are on the device
already. It takes a job file whose rows are encoded.
"""

import json
import sys
import time
from collections.abc import Iterable

import tensorflow as tf

from sparkwide import load_job
from sparkwide.dataset.stream.batches import Stream
from sparkwide.dataset.stream.order import BatchShard
from sparkwide.host import gpu_memory_bytes
from sparkwide.training.feeding import Span
from sparkwide.training.group import Group
from sparkwide.training.plan import Training
from sparkwide.training.replica import Replica
from sparkwide.training.step import Step


def main(job_file: str) -> None:
    training, kind = Training.of(load_job(job_file)), "GPU" if gpu_memory_bytes() else "CPU"
    if not tf.config.list_physical_devices(kind):
        raise SystemExit("TensorFlow does not find this machine's GPU. Install sparkwide with the extra `gpu`.")
    stream = Stream(training.encoded, "train", BatchShard.of(training.batch_size), threads=training.job.train.readers)
    step = Step(Replica(training, Group(1, 0, f"/device:{kind}:0")), stream, learns=True)

    def epoch() -> Iterable[Span]:
        for prepared in step.prepare(stream.chunks(range(stream.steps_per_epoch), (1, 0))):
            yield from step.spans(prepared)

    def seconds(spans: Iterable[Span]) -> float:
        began = time.perf_counter()
        for span in spans:
            step.run(span, span.steps)
        return time.perf_counter() - began

    list(epoch())  # This finds the capacities, so that one compiled step serves all batches.
    seconds((resident := list(epoch()))[:1])
    busy, fed = seconds(resident), seconds(epoch())
    print(json.dumps({"rows_per_second": training.encoded.rows("train") / fed, "idle_share": max(1 - busy / fed, 0)}))


if __name__ == "__main__":
    main(sys.argv[1])
