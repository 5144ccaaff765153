"""Prints how long training stands still for a checkpoint, under whichever sparkwide is first on the path.

It takes a job file whose rows are encoded.
"""

import json
import sys
import time

from sparkwide import load_job
from sparkwide.training import saving
from sparkwide.training.group import Group
from sparkwide.training.plan import Training
from sparkwide.training.replica import Replica
from sparkwide.training.state import TrainState


def main(job_file: str) -> None:
    replica = Replica(Training.of(load_job(job_file)), Group(1, 0, "/device:CPU:0"))
    saver = saving.Saver(replica, lambda: None) if hasattr(saving, "Saver") else None
    if saver:  # The second checkpoint is timed, since its pause also has to find the rows that changed.
        saver.reserve()
        saver.save(TrainState(step=1), waits=True)
    state, began, trained = TrainState(step=2), time.perf_counter(), 0.0
    if saver:
        saver.save(state, waits=False)
        trained -= time.perf_counter()
        while saver.is_writing:  # Training would go on meanwhile.
            time.sleep(0.01)
        trained += time.perf_counter()
        saver.finish()
    else:
        saving.save(replica, state, lambda: None)
    seconds = time.perf_counter() - began - trained
    replica.training.checkpoints.keep_only(())
    print(json.dumps({"seconds": seconds, "table_bytes": sum(table.bytes for table in replica.tables)}))


if __name__ == "__main__":
    main(sys.argv[1])
