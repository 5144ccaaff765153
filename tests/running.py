"""Ways to run the real trainer and the real command line from a test."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path
from threading import Event

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf

import sparkwide
from sparkwide.config.loading import with_settings
from sparkwide.dataset.parquet import read_file
from sparkwide.inference.portable import Description, export_model
from sparkwide.inference.rows import raw_columns
from sparkwide.models.bundle import Bundle
from sparkwide.models.runtime import onnx_runner
from sparkwide.progress import Listener
from sparkwide.storage.location import Location
from sparkwide.training.group import Group
from sparkwide.training.plan import Assignment, Training
from sparkwide.training.worker import work

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)
tf.config.threading.set_inter_op_parallelism_threads(8)
tf.config.threading.set_intra_op_parallelism_threads(1)  # Tests run side by side, and idle threads spin.

IN_PLACE = ({"scatter"}, {"dynamic-update-slice"})  # An older XLA turns a scatter into a loop over the rows.
_GROUP_KEYS = itertools.count(1)  # A replica that a failed test left waiting must not meet those of a later test.


def changed(job, **settings):
    """Keys are dotted, with __ for the dot."""
    return with_settings(job, {key.replace("__", "."): value for key, value in settings.items()})


def on_copy(job, folder, **settings):
    """The job in a workdir of its own, which starts with a copy of its encoded rows."""
    shutil.copytree(Path(job.workdir, "encoded"), folder / "encoded")
    return changed(job, workdir=str(folder), **settings)


def train_here(job, replicas=1, listener=None, stop=None):
    """A worker's own code on logical devices, which spares each test the start of a process."""
    key = next(_GROUP_KEYS)
    groups = [Group(replicas, index, f"/CPU:{index}", key=key) for index in range(replicas)]
    work(Assignment.of(Training.of(job)), groups, listener or Listener(), stop or Event())
    return sparkwide.load(f"{job.workdir}/model")


def stored(encoded, split):
    """A split's rows with their ids, in their stored order."""
    batches = (batch for file in encoded.files(split) for batch in read_file(file))
    return pa.concat_tables((pa.table(encoded.id_map(batch)) for batch in batches), promote_options="default")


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


def saved_models_predictions(folder, rows):
    loaded = tf.saved_model.load(str(Path(folder, "saved_model")))
    return loaded.signatures["serving_default"](**sparkwide.load(folder).serving_inputs(rows))["prediction"].numpy()


def portable_predictions(bundle, folder, rows, **options):
    """Exports the model, and runs that on the inputs that a client would make."""
    export_model(opened := Bundle.open(Location.of(bundle)), Location.of(folder), **options)
    inputs = Description.find(Location.of(folder)).inputs
    arrays = {x.name: x.of(opened.encoder, raw_columns(opened.encoder, rows)) for x in inputs}
    return onnx_runner(str(Path(folder, "model.onnx")))(arrays)["prediction"]


def mlflows_predictions(bundle, folder, records):
    """Saves the model for MLflow, and returns what MLflow's server answers to the records, which are JSON text."""
    from mlflow.pyfunc import load_model, scoring_server

    from sparkwide.tracking.packaging import save_model

    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)  # Leaving the block takes the model's copy of the code off the path again.
        model = load_model(save_model(Bundle.open(Location.of(bundle)), folder))
    request = f'{{"dataframe_records": {records}}}'
    answer = scoring_server.invocations(request, "application/json", model, model.metadata.get_input_schema())
    return json.loads(answer.response)["predictions"]
