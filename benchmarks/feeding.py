"""Makes batches ready for the device, with their unique ids, under whichever sparkwide is first on the path.

It takes a job file whose rows are encoded, uses as many threads as it has cores, and prints its speed.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec

from sparkwide import host, load_job

PASSES, BATCH_SIZE = 4, 4096


def ours(job_file: str) -> tuple[int, Callable[[], Iterator[object]]]:
    from sparkwide.dataset.stream.batches import Stream
    from sparkwide.dataset.stream.order import BatchShard
    from sparkwide.training.feeding import Feeder
    from sparkwide.training.group import Group
    from sparkwide.training.plan import Training
    from sparkwide.training.replica import Replica

    training = Training.of(load_job(job_file))
    stream = Stream(training.encoded, "train", BatchShard.of(BATCH_SIZE), threads=host.cores())
    feeder = Feeder(Replica(training, Group(1, 0, "/device:CPU:0")), stream)

    def epoch() -> Iterator[object]:
        for prepared in feeder.prepare(stream.chunks(range(stream.steps_per_epoch), (1, 0))):
            yield from feeder.spans(prepared)

    return training.encoded.rows("train"), epoch


def released(job_file: str) -> tuple[int, Callable[[], Iterator[object]]]:
    import tensorflow as tf
    from sparkwide.store.training import Training
    from sparkwide.stream.batches import Stream
    from sparkwide.stream.order import Share
    from sparkwide.stream.prefetch import prefetch
    from sparkwide.train.group import Group
    from sparkwide.train.replica import Replica
    from sparkwide.train.step import Step

    training = Training.of(load_job(job_file))
    stream = Stream(training.encoded, "train", Share.of(BATCH_SIZE), threads=host.cores())
    step = Step(Replica(training, Group(1, 0, "/device:CPU:0")), stream.share, learns=True)

    def epoch() -> Iterator[object]:
        for prepared in prefetch(step.prepare(stream.chunks(range(stream.steps_per_epoch), (1, 0)))):
            step.make_room(prepared)
            yield [tf.constant(x.padded(size)) for x, size in zip(prepared.lookups, step._capacities, strict=True)]

    return training.encoded.rows("train"), epoch


def main(job_file: str) -> None:
    rows, epoch = (released if find_spec("sparkwide.store") else ours)(job_file)
    for passes in (1, PASSES):  # the first warms up
        began = time.perf_counter()
        for _ in (item for _ in range(passes) for item in epoch()):
            pass
    print(json.dumps({"rows_per_second": PASSES * rows / (time.perf_counter() - began)}))


if __name__ == "__main__":
    main(sys.argv[1])
