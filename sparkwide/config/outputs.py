"""What happens to a trained model: metrics, predictions and promotion."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sparkwide.config.section import Count, Many, NonNegative, Section, Share, Text, Whole
from sparkwide.config.source import Source


class Evaluate(Section):
    """Metrics beyond the standard ones."""

    slices: Many[str] = ()
    """Columns for whose values every metric is also given."""
    max_slice_values: Count = 50
    """Report this many of each slice's largest values."""
    group: str | None = None
    """A user or query column, for NDCG, MRR, recall and AUC within each. The label's `group` if absent."""
    k: Count = 10
    """NDCG and recall look at each group's first k rows."""


class Score(Section):
    """Where predictions go. Give `table`, `path` or neither."""

    table: str | None = None
    """A table in Spark's catalog, created if absent."""
    format: Literal["parquet", "orc", "delta", "iceberg"] = "parquet"
    """Of a `table` that has to be created. One that exists keeps its own."""
    path: str | None = None
    """A folder of Parquet. WORKDIR/predictions if there is no `table` either."""
    input: Source | None = None
    """The rows to score, read like `[input]` except for `where`. The test split if absent."""
    model: str | None = None
    """A bundle or live pointer. If absent, WORKDIR/model, or the live model if that was refused or rolled back."""
    partition: dict[str, Text] = Field(default_factory=dict)
    """The partition to write, such as `{ dt = "${date}" }`. Others stay as they are."""
    mode: Literal["overwrite", "append"] = "overwrite"
    """`append` adds a partition column `batch` that identifies the input, so a retry replaces its own rows."""
    max_drift: NonNegative = 0.25
    """Warn of features whose population stability index against training is above this."""
    top: Count | None = None
    """Keep only this many rows with the highest prediction, of the first label, and number them in `rank`."""
    per: Many[str] = ()
    """`top` is counted within each value of these columns, which come back with the keys."""
    reasons: Whole = 0
    """Write this many of the columns that moved each prediction most, with their shares, in `reasons`."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.table is not None and self._own_path is not None:
            raise ValueError("give either table or path")
        if self.format != "parquet" and self.table is None:
            raise ValueError("format applies to a table, and a path is always Parquet")
        if self.per and not self.top:
            raise ValueError("per needs top beside it")
        if self.input and not self.input.origin:
            raise ValueError("score.input needs a path, a table or sql")
        return self

    @property
    def _own_path(self) -> str | None:
        return self.path if "path" in self.model_fields_set else None

    def within(self, workdir: str) -> Self:
        """With the default path filled in. It does not count as given, so it follows the workdir to another job."""
        if self._own_path is not None:
            return self
        path = f"{workdir.rstrip('/')}/predictions" if self.table is None else None
        filled = self.model_copy(update={"path": path})
        filled.model_fields_set.discard("path")
        return filled


class Promote(Section):
    """The gate between a new model and the live one."""

    to: str
    """The live pointer: a folder that sparkwide owns, accepted wherever a bundle's path is."""
    tolerance: NonNegative = 0.01
    """How much higher the candidate's loss may be than the live model's, as a share of it.
    A first model's loss may be that much above the constant predictor's, as long as that may be chance."""
    max_auc_drop: NonNegative = 0.005
    """How much lower the candidate's AUC may be."""
    when_unsure: Literal["keep", "promote"] = "keep"
    """Where the held-out rows are too few to judge the candidate: refuse it, or go by the other checks.
    `promote` also passes a loss or an AUC whose 95% interval reaches within its limit."""
    max_calibration_error: NonNegative = 0.1
    """How far the mean prediction may be from the mean label, as a share of it, beyond sampling error."""
    max_rows_ratio: Annotated[float, Field(ge=1)] = 3.0
    """How many times more or fewer rows than the live model's run may have been read."""
    max_label_change: NonNegative = 0.5
    """How far the mean label may be from that of the live model's run, as a share of it."""
    max_missing_change: Share = 0.2
    """How far any feature's missing rate may be from that of the live model's run."""
    keep: Count | None = None
    """Keep this many promoted bundles and their workdirs, and always the live and rollback models. All if absent."""


class Mlflow(Section):
    """Logs each evaluated model to MLflow. Needs the extra `mlflow`."""

    tracking_uri: Annotated[str, Field(pattern=r"^[^@]+$")] | None = None
    """MLFLOW_TRACKING_URI if absent. It is stored with the run, so passwords belong in the environment."""
    experiment: str = "sparkwide"
    """Created if absent."""
    registered_model: str | None = None
    """Each model becomes a version of this. The experiment's name if absent."""
    alias: str = "live"
    """`promote` and `rollback` move this alias to the version that is live."""
