"""What a workdir holds about its current model."""

from dataclasses import dataclass
from functools import cached_property

from sparkwide.config import Job
from sparkwide.dataset.encoded import Encoded, EncodedManifest
from sparkwide.evaluation.metrics import GROUP_AUC, Metrics, judged_split
from sparkwide.evaluation.stage import Evaluation, about
from sparkwide.evaluation.verdict import Verdict, find_verdict
from sparkwide.inference.scoring.sinks import PredictionsManifest
from sparkwide.models.bundle import Bundle
from sparkwide.storage.workdir import Workdir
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

    @classmethod
    def find(cls, job: Job) -> "Run | None":
        """None unless the data, the model and the evaluation belong together. Other models' files are passed over."""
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
    def metrics(self) -> Metrics:
        return self.evaluation.metrics[self.split]

    @cached_property
    def titles(self) -> dict[str, str]:
        """Of the metrics, in the order in which they are shown."""
        metrics = self.bundle.encoder.target.metrics("prediction", None) | {"group_auc": GROUP_AUC}
        return {name: metric.title for name, metric in metrics.items()}
