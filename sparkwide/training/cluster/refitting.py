"""Lets a model that has been judged go on to learn its held-out rows, as `train.refit` asks.

That is a warm start, so new values get ids and target statistics take in the newest labels. It lasts one epoch, or for
a recommender as many as the judged model had. The metrics, the gate and the test split's predictions use the model as
it was before.
"""

from collections.abc import Callable

from pyspark.sql import SparkSession

from sparkwide.config import Job
from sparkwide.dataset.encoded import HELD_OUT
from sparkwide.dataset.stage import encode_held_out
from sparkwide.errors import DataError
from sparkwide.models.bundle import Bundle
from sparkwide.progress import log
from sparkwide.storage import ownership
from sparkwide.storage.publishing import publishing
from sparkwide.training.plan import Training


def refit(spark: SparkSession, judged: Training, model: Bundle, train: Callable[[Training], Bundle]) -> Bundle:
    """Publishes the refitted model as the workdir's model, and returns it. `train` runs one training."""
    workdir, job, before = judged.workdir, _continuing(judged), model.manifest
    try:
        encoded = encode_held_out(spark, job, judged.encoded)
    except DataError as error:  # A few rows may hold one class only. They are then left to a later run.
        log.warning("The model is not refitted, since its held-out rows cannot be learned by themselves. %s", error)
        source, manifest = model, before
    else:
        log.info("train: going on to learn the %s held-out rows", f"{sum(map(judged.encoded.rows, HELD_OUT)):,}")
        source = train(Training.of(job))
        # The model stands for the whole run, so it keeps the run's identity and figures.
        manifest = source.manifest.changed(
            judged=before.model_id,
            data=before.data.changed(days=encoded.manifest.days),
            **{key: getattr(before, key) for key in ("fingerprint", "encoded", "parent", "train")},
        )
    with publishing(workdir.model) as draft:
        source.root.copy_to(draft)
        manifest.write(draft)
    workdir.train_json.write_json(workdir.train_json.read_json() | {"model_id": manifest.model_id})
    for folder in (workdir.refit.encoded, workdir.refit.checkpoints, workdir.refit.model):
        ownership.remove(folder)
    return Bundle.open(workdir.model)


def _continuing(judged: Training) -> Job:
    job, workdir = judged.job, judged.workdir
    kept_epochs = -(-workdir.train_json.read_json()["kept_step"] // judged.steps_per_epoch)
    epochs = kept_epochs if judged.encoded.encoder.target.RECOMMENDS else 1
    train = {"init_from": str(workdir.judged), "epochs": epochs, "steps": None, "batch_size": judged.batch_size}
    return job.model_copy(
        update={
            "workdir": str(workdir.refit.root),
            "encoded": None,
            "split": job.split.holding_nothing_out(),
            "train": job.train.model_copy(update=train | {"refit": False}),
        }
    )
