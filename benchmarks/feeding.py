"""Makes batches ready for the device, with their unique ids, under whichever sparkwide is first on the path.

It takes a job file whose rows are encoded, uses as many threads as it has cores, and prints its speed.
"""

import json
import sys
import time

from sparkwide import host, load_job
from sparkwide.dataset.stream.batches import Stream
from sparkwide.dataset.stream.order import BatchShard
from sparkwide.training.feeding import Feeder
from sparkwide.training.group import Group
from sparkwide.training.plan import Training
from sparkwide.training.replica import Replica

PASSES, BATCH_SIZE = 4, 4096


def main(job_file: str) -> None:
    training = Training.of(load_job(job_file))
    stream = Stream(training.encoded, "train", BatchShard.of(BATCH_SIZE), threads=host.cores())
    feeder = Feeder(Replica(training, Group(1, 0, "/device:CPU:0")), stream)
    for passes in (1, PASSES):  # The first pass warms up.
        began = time.perf_counter()
        for epoch in range(passes):
            for prepared in feeder.prepare(stream.chunks(range(stream.steps_per_epoch), (1, epoch))):
                list(feeder.spans(prepared))
    print(json.dumps({"rows_per_second": PASSES * training.encoded.rows("train") / (time.perf_counter() - began)}))


if __name__ == "__main__":
    main(sys.argv[1])
