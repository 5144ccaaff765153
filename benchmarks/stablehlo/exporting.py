"""A lone replica's training steps over one chunk, as StableHLO, with their inputs and TensorFlow's results."""

import json
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from sparkwide import Job
from sparkwide.dataset.stream.batches import Stream
from sparkwide.dataset.stream.order import BatchShard
from sparkwide.training.group import Group
from sparkwide.training.plan import Training
from sparkwide.training.replica import Replica
from sparkwide.training.step import Step


def export(job: Job, folder: Path) -> None:
    training = Training.of(job)
    shard = BatchShard.of(training.batch_size, 0, 1, 1, training.encoded.encoder.list_size)
    stream = Stream(training.encoded, "train", shard, job.train.streams, job.train.readers)
    step = Step(Replica(training, Group()), stream, learns=True)
    prepared = next(step.feeder.prepare(stream.chunks(range(training.encoded.rows("train") // training.batch_size))))
    span = next(step.feeder.spans(prepared))
    arguments = (
        span.feed,
        span.unique,
        span.items,
        tf.constant([span.steps.start, span.steps.stop, 0, 0]),
        tf.ones(()),
    )

    # XLA's parameters are the arguments that hold anything, and then the variables. It returns the results, and then
    # the variables' new values.
    graph = step._run.get_concrete_function(*arguments).graph
    by_handle = {id(variable.handle): variable for variable in graph.variables}
    variables = [by_handle[id(handle)] for handle in graph.external_captures]
    given = [x.numpy() for x in tf.nest.flatten(arguments) if x is not None and x.shape.num_elements()]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "step.mlir").write_text(step._run.experimental_get_compiler_ir(*arguments)("stablehlo"))
    np.savez(folder / "inputs.npz", *given, *(variable.numpy() for variable in variables))
    results = step._run(*arguments)
    np.savez(folder / "expected.npz", *(x.numpy() for x in (*results, *variables)))

    rows, seconds = len(span.steps) * training.batch_size, []
    for _ in range(5):
        began = time.perf_counter()
        step._run(*arguments)[0].numpy()
        seconds.append(time.perf_counter() - began)
    facts = {"variables": len(variables), "rows": rows, "tensorflow_rows_per_second": rows / np.median(seconds)}
    (folder / "step.json").write_text(json.dumps(facts))
