"""Logs to MLflow after the work is done and stored, so a server that is down loses none of it.

A failure to log a run gives a warning. A failure to move the alias is an error, since servers load the model that it
names.
"""

import os
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from sparkwide.config import Job, Mlflow
from sparkwide.errors import JobError, SparkwideError
from sparkwide.evaluation.report.run import Run
from sparkwide.evaluation.stage import about
from sparkwide.models.bundle import Bundle
from sparkwide.progress import log
from sparkwide.registry.runs import settings_of
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer
from sparkwide.storage.workdir import Workdir
from sparkwide.training.plan import TrainingReport

_TAG = "sparkwide_model_id"
_UNITY_CATALOG = "databricks-uc"
_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # By default, the client keeps trying for minutes.
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}


def check_settings(job: Job) -> None:
    """Refuses `[mlflow]` without its client, or with names that Databricks would refuse after all the work."""
    if not (settings := job.mlflow):
        return
    if not find_spec("mlflow"):
        raise JobError("[mlflow] needs its client. Install it with: pip install mlflow-skinny")
    if (_registry_uri(settings) or "").startswith(_UNITY_CATALOG):
        if not settings.experiment.startswith("/"):
            raise JobError('On Databricks, mlflow.experiment is a path in the workspace, such as "/Shared/clicks".')
        if _model_name(settings).count(".") != 2:
            raise JobError('In Unity Catalog, mlflow.registered_model has three parts, such as "main.ads.clicks".')


def log_run(job: Job, *, promoted: bool = False) -> None:
    """Logs the workdir's model once, and brings its report and the alias up to date."""
    if not (settings := job.mlflow):
        return
    workdir = Workdir.of(job.workdir)
    bundle, run = Bundle.open(workdir.model), Run.find(job)
    try:
        client = _client(settings)
        run_id = _registered(client, settings, bundle, workdir, job.as_of).run_id
        if job.promote and (pointer := Pointer.find(root := Location.of(job.promote.to))):
            _move_alias(client, settings, root, pointer)
        promoted = False  # The alias has moved, so a later failure loses only metrics and the report.
        if run:
            _log_metrics(client, run_id, [(name, value, 0) for name, value in _figures(run.evaluation.metrics)])
        if workdir.report.exists():
            client.log_text(run_id, workdir.report.read_bytes().decode(), workdir.report.name)
        log.info("mlflow: run %s", run_id)
    except Exception as error:
        if promoted:
            raise _not_moved(settings, bundle.model_id, error, "Run `sparkwide promote` again to finish") from None
        log.warning("The run is not logged, since MLflow failed: %.300s. A later run tries again.", error)


def follow(root: Location, pointer: Pointer) -> None:
    """Moves the alias to the live model after a rollback.

    A rollback has no job, so this uses the MLflow settings that were stored when the rolled-back model was promoted.
    """
    settings = Mlflow(**pointer.rolled_back[-1].mlflow or {})
    try:
        client = _client(settings)
        # With no address, the client makes a store in the working directory, and an alias there would help nobody.
        has_address = settings.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
        if not (has_address or _is_registered(client, _model_name(settings))):
            raise JobError("MLFLOW_TRACKING_URI is not set")
        _move_alias(client, settings, root, pointer)
    except Exception as error:
        advice = "Run the rollback again, which finishes this one and goes back no further"
        raise _not_moved(settings, pointer.live.model_id, error, advice) from None


def _not_moved(settings: Mlflow, model_id: str, error: Exception, advice: str) -> SparkwideError:
    return SparkwideError(
        f"Model {model_id} is live, but MLflow's alias {_model_name(settings)}@{settings.alias} has not followed: "
        f"{error!s:.300}. {advice}."
    )


def _client(settings: Mlflow) -> Any:
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    import mlflow

    return mlflow.MlflowClient(settings.tracking_uri, _registry_uri(settings))


def _registry_uri(settings: Mlflow) -> str | None:
    """Returns the registry beside the tracking server. On Databricks, only Unity Catalog's has aliases."""
    address = settings.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI", "")
    if address.startswith("databricks"):
        return address.replace("databricks", _UNITY_CATALOG, 1)
    return settings.tracking_uri


def _registered(client: Any, settings: Mlflow, bundle: Bundle, workdir: Workdir, as_of: str | None) -> Any:
    """Makes sure that the model has a run and a version in the registry, and returns that version."""
    experiment = client.get_experiment_by_name(settings.experiment)
    place = experiment.experiment_id if experiment else client.create_experiment(settings.experiment)
    earlier = client.search_runs([place], f"tags.{_TAG} = '{bundle.model_id}'")
    logged = (earlier[0] if earlier else client.create_run(place, tags={_TAG: bundle.model_id}, run_name=as_of)).info
    if logged.status != "FINISHED":
        _log_model(client, logged.run_id, bundle, about(bundle, workdir.train_json))
        client.set_terminated(logged.run_id)
    if not _is_registered(client, name := _model_name(settings)):
        client.create_registered_model(name)
    return _version_of(client, name, logged.run_id) or client.create_model_version(
        name, f"{logged.artifact_uri}/model", logged.run_id, {_TAG: bundle.model_id}
    )


def _log_model(client: Any, run_id: str, bundle: Bundle, training: dict[str, Any] | None) -> None:
    from mlflow.entities import Param

    from sparkwide.tracking.packaging import save_model

    client.log_dict(run_id, settings := settings_of(bundle), "settings.json")
    keys = [key for key in settings if not key.startswith("features.") and settings[key] is not None]
    client.log_batch(run_id, params=[Param(_name(key), str(settings[key])[:500]) for key in keys])
    if report := training and TrainingReport(**training):
        curves = [("curve.train_loss", loss, step) for step, loss in report.losses]
        curves += [(f"curve.valid_{x}", getattr(v, x), v.step) for v in report.validations for x in ("loss", "auc")]
        _log_metrics(client, run_id, curves)
    with tempfile.TemporaryDirectory() as scratch:
        client.log_artifacts(run_id, str(save_model(bundle, Path(scratch))), "model")


def _log_metrics(client: Any, run_id: str, points: Sequence[tuple[str, float | None, int]]) -> None:
    from mlflow.entities import Metric

    now = round(1000 * time.time())
    client.log_batch(
        run_id, [Metric(_name(name), value, now, step) for name, value, step in points if value is not None]
    )


def _figures(metrics: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    for name, value in metrics.items():
        if isinstance(value, dict) and name not in ("intervals", "slices", "support"):
            yield from _figures(value, prefix if name == "labels" else f"{prefix}{name}.")
        elif isinstance(value, float) or name == "rows":
            yield prefix + name, value


def _name(text: str) -> str:
    """Returns a valid name for a metric or parameter, since MLflow allows only some characters."""
    return "".join(x if x.isalnum() or x in "_-." else "_" for x in text.replace("@", "_at_"))[:250]


def _is_registered(client: Any, name: str) -> bool:
    from mlflow.exceptions import MlflowException

    try:
        return bool(client.get_registered_model(name))
    except MlflowException as error:
        if error.error_code not in ("RESOURCE_DOES_NOT_EXIST", "NOT_FOUND"):
            raise
        return False


def _version_of(client: Any, name: str, run_id: str) -> Any:
    """Returns the version that a run made, or None. Unity Catalog cannot search by a tag."""
    quoted, token = f'"{name}"' if "'" in name else f"'{name}'", None
    while True:
        page = client.search_model_versions(f"name={quoted}", page_token=token)
        if (found := next((x for x in page if x.run_id == run_id), None)) or not (token := page.token):
            return found


def _model_name(settings: Mlflow) -> str:
    return settings.registered_model or settings.experiment


def _move_alias(client: Any, settings: Mlflow, root: Location, pointer: Pointer) -> None:
    live = pointer.live  # It may have gone live without being logged to MLflow.
    bundle = Bundle.open(Pointer.bundle_folder(root, live.model_id))
    version = _registered(client, settings, bundle, Workdir.of(live.workdir), live.as_of)
    client.set_registered_model_alias(_model_name(settings), settings.alias, version.version)
