"""Collects what the stages have written into a workdir about its current model."""

from dataclasses import dataclass, replace
from functools import cached_property

from sparkwide.config import Job
from sparkwide.dataset.encoded import Encoded, EncodedManifest
from sparkwide.evaluation.metrics import Metrics, judged_split, metrics_of
from sparkwide.evaluation.ranking import auc_metrics, ranking_metrics
from sparkwide.evaluation.stage import Evaluation, about
from sparkwide.evaluation.verdict import Verdict, find_verdict
from sparkwide.inference.scoring.sinks import PredictionsManifest
from sparkwide.models.bundle import Bundle
from sparkwide.storage.workdir import Workdir
from sparkwide.tasks import Target
from sparkwide.tasks.metric import no_observations
from sparkwide.training.plan import TrainingReport


@dataclass(frozen=True)
class Run:
    job: Job
    bundle: Bundle
    encoded: Encoded
    evaluation: Evaluation
    training: TrainingReport | None
    verdict: Verdict | None
    scoring: PredictionsManifest | None
    place: int = 0
    """The index of the label that `target` and the metrics refer to."""

    @classmethod
    def find(cls, job: Job) -> "Run | None":
        """Returns the job's run, or None unless its data, model and evaluation belong together.

        Files that describe another model are ignored.
        """
        workdir = Workdir.of(job.workdir)
        bundle, evaluation = Bundle.find(workdir.model), Evaluation.find(workdir.evaluation)
        if not (bundle and evaluation and evaluation.model_id == bundle.model_id):
            return None
        folder = Encoded.folder(job)
        data = EncodedManifest.find(folder)
        if not (data and data.fingerprint == bundle.manifest.encoded):
            return None
        training, scoring = (about(bundle, file) for file in (workdir.train_json, workdir.score_json))
        return cls(
            job=job,
            bundle=bundle,
            encoded=Encoded(folder, data),
            evaluation=evaluation,
            training=TrainingReport(**training) if training else None,
            verdict=find_verdict(workdir, bundle),
            scoring=PredictionsManifest(**scoring) if scoring else None,
        )

    @property
    def split(self) -> str:
        return judged_split(self.encoded.manifest.rows)

    @property
    def target(self) -> Target:
        return self.bundle.encoder.targets[self.place]

    @property
    def later_labels(self) -> list["Run"]:
        return [replace(self, place=place) for place in range(1, len(self.bundle.encoder.targets))]

    @property
    def by_split(self) -> dict[str, Metrics]:
        return self.own(self.evaluation.metrics)

    def own(self, metrics: dict[str, Metrics]) -> dict[str, Metrics]:
        return {
            key: figures["labels"][self.target.column] if self.place else figures for key, figures in metrics.items()
        }

    @property
    def metrics(self) -> Metrics:
        return self.by_split[self.split]

    @cached_property
    def titles(self) -> dict[str, str]:
        """The title of each metric by its name, in the order in which the metrics are shown."""
        rows, k = no_observations(), self.job.evaluate.k
        own, of_groups = metrics_of(self.target.cut_at(k))(rows), ranking_metrics(rows, k) | auc_metrics(rows)
        return {name: metric.title for name, metric in (own | of_groups | own).items()} | {
            f"coverage@{k}": f"coverage@{k}"
        }
