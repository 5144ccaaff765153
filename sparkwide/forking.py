"""Detects a process that was forked after TensorFlow had started.

TensorFlow's threads do not survive a fork, so a child that used TensorFlow would wait for them forever.
"""

import os
import sys

from sparkwide.errors import SparkwideError

_inherited_tensorflow = False


def _after_fork() -> None:
    global _inherited_tensorflow
    module = sys.modules.get("tensorflow.python.eager.context")
    _inherited_tensorflow = bool(module and module.context_safe() and module.context_safe()._initialized)


os.register_at_fork(after_in_child=_after_fork)


def refuse_if_forked() -> None:
    if _inherited_tensorflow:
        raise SparkwideError(
            "predict cannot run in a process that was forked after TensorFlow had started. "
            'Start processes with the method "spawn", or fork before the first prediction.'
        )
