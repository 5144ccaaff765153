"""Chooses the training settings that a job leaves out, from the size of its data, and fills them in.

The choice is stored with the encoded data and in the bundle. A resumed run and a warm start therefore keep it, even if
a later release would choose otherwise. docs/models.md says what each part of it is worth.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sparkwide.config.job import Job
from sparkwide.config.optimizer import Optimizers
from sparkwide.config.training import Model, Train, keys_of_network

Defaults = dict[str, dict[str, Any]]
"""Settings by key, for `model`, `train`, and the optimizers of `layers` and `embeddings`."""

FEWEST_ROWS = 500
"""With fewer training rows, validation is too noisy to steer by, and nothing is chosen."""
SOME_ROWS, MANY_ROWS = 100_000, 1_000_000
_MOST_EMBEDDED_NUMBERS = 200
_MOST_AVERAGED_IDS = 5_000_000  # An average nearly doubles the memory that the tables take.
_STEPS_AN_EPOCH, _FEWEST_STEPS_AN_EPOCH = 200, 50
_STOPPING = ("validations", "validate_steps", "patience", "plateau_factor", "plateau_patience")


class DataShape(NamedTuple):
    rows: int
    rarer_rows: float
    """The number of training rows in the rarer class, or all of them if the label has no two classes."""
    numbers: int
    ids: int
    has_lists: bool
    has_statistics: bool


def defaults_for(data: DataShape) -> Defaults:
    if data.rows < FEWEST_ROWS:
        return {}
    is_large = data.rows >= MANY_ROWS
    model: dict[str, Any] = {"number_dim": 8} if 0 < data.numbers <= _MOST_EMBEDDED_NUMBERS else {}
    # A wide part overfits rare ids before the layers have learned, unless the rows are many. Lists need one.
    if not data.has_lists and (data.has_statistics or not is_large):
        model |= {"type": "mlp"} if is_large else {"type": "tabm", "members": 8 if data.rows < SOME_ROWS else 4}
    train: dict[str, Any] = {"batch_size": _batch_size(data), "validations": 4}
    if data.ids <= _MOST_AVERAGED_IDS:
        train |= {"average": 0.25} if is_large else {"average": 1.0, "absence_decay": 1.0}
    if is_large:
        return {"model": model, "train": train, "layers": {"learning_rate": 0.003}}
    train |= {"patience": 8, "plateau_factor": 0.5, "plateau_patience": 4, "epochs": 40}
    # The rows of the rarer class are the evidence, and the less there is of it, the more the weights must decay.
    decay = round(min(max(3000 / data.rarer_rows, 0.1), 3.0), 1)
    return {
        "model": model,
        "train": train,
        "layers": {"learning_rate": 0.003, "decay": decay},
        "embeddings": {"weight_decay": 0.001},
    }


def batch_size_for(rows: int) -> int:
    """Returns the power of two from 64 to 4,096 that gives about 200 steps in an epoch."""
    return min(max(1 << (rows // _STEPS_AN_EPOCH).bit_length(), 64), 4096)


def _batch_size(data: DataShape) -> int:
    """Small batches give more steps, but one that holds no row of the rarer class only teaches the other class."""
    usual = batch_size_for(data.rows) if data.rows >= MANY_ROWS else min(batch_size_for(data.rows), 512)
    for_the_rare = min(2 * data.rows / data.rarer_rows, data.rows / _FEWEST_STEPS_AN_EPOCH, 4095)
    return max(usual, 1 << int(for_the_rare).bit_length())


def with_defaults(job: Job, defaults: Defaults, *, validates: bool = True) -> Job:
    """Returns the job with those of `defaults` that go with the keys that it gives.

    A linear model takes none, and retrieval has defaults of its own. `validates` says if there are validation rows.
    """
    if not defaults or job.model.type in ("wide", "two_tower"):
        return job
    given = job.model_dump(include={"model", "train", "optimizer"}, exclude_unset=True)
    return job.model_copy(
        update={
            "model": _model(job, defaults.get("model", {})),
            "train": _train(given.get("train", {}), defaults.get("train", {}), validates),
            "optimizer": _optimizers(given.get("optimizer", {}), defaults),
        }
    )


def _model(job: Job, defaults: Mapping[str, Any]) -> Model:
    model, given = job.model, job.model.model_dump(exclude_unset=True)
    is_designed = (
        "type" in given
        or model.differing("combine", "join", "batch_norm", "output")
        or model.activation == "dice"
        or not model.hidden
        or any(block.use == "wide" for block in job.features)
    )
    kind = model.type if is_designed else defaults.get("type", model.type)
    fitting = {*keys_of_network(kind), *(() if kind == "custom" else ["number_dim"])}
    return Model(**{key: value for key, value in defaults.items() if key in fitting} | given | {"type": kind})


def _train(given: dict[str, Any], defaults: Mapping[str, Any], validates: bool) -> Train:
    """The keys that decide when to stop count each other's validations, so a job that gives one gets none of them."""
    left_out = {"epochs"} if "steps" in given else set()
    if given.keys() & _STOPPING or not validates:
        left_out = {*_STOPPING, "epochs"}
    return Train(**{key: value for key, value in defaults.items() if key not in left_out} | given)


def _optimizers(given: Mapping[str, dict[str, Any]], defaults: Defaults) -> Optimizers:
    parts = {"layers": given.get("layers", {}), "embeddings": given.get("embeddings", given.get("layers", {}))}
    amended = {part: keys if "type" in keys else defaults.get(part, {}) | keys for part, keys in parts.items()}
    return Optimizers.model_validate({**given, **amended})
