"""Runs a worker process. Its supervisor writes the assignment to stdin, and reads events from a pipe."""

import ctypes
import faulthandler
import gc
import os
import signal
import sys
import threading
import traceback

from sparkwide import host
from sparkwide.progress import Failure, Pipe
from sparkwide.training.plan import Assignment

_SECONDS_TO_SAVE_AS_AN_ORPHAN = 15
_PR_SET_PDEATHSIG = 1
_OPTIONAL_TO_TENSORFLOW = ("keras", "jax", "scipy", "h5py")  # TensorFlow would spend two seconds on importing these.


def main() -> None:
    # An orphaned worker exits when its stdin closes. A suspended one would never notice that, so it is woken.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGCONT)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    faulthandler.register(signal.SIGUSR1)
    pipe = Pipe(int(sys.argv[1]))
    has_peers = False
    try:
        with host.importing(without=_OPTIONAL_TO_TENSORFLOW):
            from sparkwide.training import devices, worker
        gc.freeze()

        assignment = Assignment.model_validate_json(sys.stdin.readline())
        has_peers = len(assignment.addresses) > 1
        threading.Thread(target=_leave_with_supervisor, args=[stop], daemon=True).start()
        worker.work(assignment, devices.join(assignment.job.train, assignment), pipe, stop)
    except Exception as error:
        traceback.print_exc()
        may_be_the_network = isinstance(error, ConnectionError) or type(error).__module__.startswith("tensorflow.")
        pipe.fail(Failure.of(error, echo=may_be_the_network and has_peers))
    sys.stdout.flush()
    os._exit(int(pipe.failed))  # TensorFlow's server cannot be stopped, and would keep the process alive.


def _leave_with_supervisor(stop: threading.Event) -> None:
    sys.stdin.read()
    signal.alarm(_SECONDS_TO_SAVE_AS_AN_ORPHAN)  # Then the kernel ends the process, even if it is stuck.
    stop.set()


if __name__ == "__main__":
    main()
