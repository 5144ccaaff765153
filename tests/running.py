"""Ways to run the real trainer and the real command line from a test."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from threading import Event

import numpy as np
import tensorflow as tf

import sparkwide
from sparkwide.config.loading import assign
from sparkwide.progress import Listener
from sparkwide.training.group import Group
from sparkwide.training.plan import Assignment, Training
from sparkwide.training.worker import work

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)
tf.config.threading.set_inter_op_parallelism_threads(8)


def changed(job, **settings):
    """Keys are dotted, with __ for the dot."""
    document = job.settings()
    for key, value in settings.items():
        assign(document, key.replace("__", "."), value)
    return sparkwide.Job.of(**document)


def on_copy(job, folder, **settings):
    """The job in a workdir of its own, which starts with a copy of its encoded rows."""
    shutil.copytree(Path(job.workdir, "encoded"), folder / "encoded")
    return changed(job, workdir=str(folder), **settings)


def train_here(job, replicas=1, listener=None, stop=None):
    """A worker's own code on logical devices, which spares each test the start of a process."""
    groups = [Group(replicas, index, f"/CPU:{index}", key=replicas) for index in range(replicas)]
    work(Assignment.of(Training.of(job)), groups, listener or Listener(), stop or Event())
    return sparkwide.load(Path(job.workdir, "model"))


def report_of(job):
    return json.loads(Path(job.workdir, "train.json").read_text())


def tables_of(job):
    return {file.name: np.load(file) for file in Path(job.workdir, "model/saved_model/assets").glob("*.npy")}


def command(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-m", "sparkwide", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=600,
        **options,
    )
