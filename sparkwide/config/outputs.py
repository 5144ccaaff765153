"""Defines the sections that say what happens to a trained model: metrics, predictions, promotion and MLflow."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sparkwide.config.section import Count, Many, NonNegative, Section, Share, Text, Whole
from sparkwide.config.source import Source


class Evaluate(Section):
    """This section asks for metrics beyond the standard ones."""

    slices: Many[str] = ()
    """Columns by which to break the metrics down. Every metric is also reported for each of their values."""
    max_slice_values: Count = 50
    """How many values of each `slices` column are reported. Those with the most rows are chosen."""
    group: str | None = None
    """A user or query column. NDCG, MRR, recall and AUC are also computed within each of its values.

    The default is `label.group`.
    """
    k: Count = 10
    """How many of each group's highest-scored rows NDCG and recall look at."""


class Score(Section):
    """This section says where predictions go. Give `table`, `path` or neither."""

    table: str | None = None
    """A table in Spark's catalog that receives the predictions. It is created if it does not exist."""
    format: Literal["parquet", "orc", "delta", "iceberg"] | None = None
    """The format in which a new `table` is created. An existing table keeps its format.

    The default is Delta where that is Spark's own default, as on Databricks, and otherwise Parquet.
    """
    path: str | None = None
    """A folder that receives the predictions as Parquet. Without a `table`, the default is WORKDIR/predictions."""
    input: Source | None = None
    """The rows to score, given with the keys of `[input]`. The default is the test split, or for retrieval
    every user of `[input]`.

    Keys that you leave out are taken from `[input]`, except for `where`.
    """
    model: str | None = None
    """The bundle (a trained model's folder) or live pointer to score with.

    A pointer gives the model that was live on the job's `as_of`. The default is WORKDIR/model. If that model was
    refused or rolled back, the job's own pointer is used instead.
    """
    partition: dict[str, Text] = Field(default_factory=dict)
    """The partition to write, such as `{ dt = "${date}" }`. Other partitions stay as they are."""
    mode: Literal["overwrite", "append"] = "overwrite"
    """Whether new predictions replace the earlier ones or are added to them.

    `append` adds a partition column `batch` that identifies the input, so a retry replaces only its own rows.
    """
    max_drift: NonNegative = 0.25
    """Scoring warns about each feature whose population stability index against the training data is above this."""
    top: Count | None = None
    """Keep only this many rows, those with the highest predictions, and number them in the column `rank`.

    With several labels, the first label's prediction decides. For retrieval, it is the length of each user's list.
    """
    where: str | None = None
    """For retrieval, a Spark SQL condition that an item must meet to be recommended, such as `in_stock`.

    It reads the item's column and the tables that are joined on it, as they are when scoring.
    """
    per: Many[str] = ()
    """Keep the `top` rows within each value of these columns, which are also written beside the predictions."""
    reasons: Whole = 0
    """How many of the columns that moved each prediction most to list, with their contributions, in `reasons`."""

    @model_validator(mode="after")
    def _one_target(self) -> Self:
        if self.table is not None and self._own_path is not None:
            raise ValueError("give either table or path")
        if self.format not in (None, "parquet") and self.table is None:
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
        """Returns these settings with the default path in `workdir` filled in.

        That path does not count as given, so it follows the workdir when the settings are copied to another job.
        """
        if self._own_path is not None:
            return self
        path = f"{workdir.rstrip('/')}/predictions" if self.table is None else None
        filled = self.model_copy(update={"path": path})
        filled.model_fields_set.discard("path")
        return filled


class Promote(Section):
    """This section sets up the gate: the checks that a new model must pass to replace the live one."""

    to: str
    """The live pointer, a folder in which sparkwide keeps the live model. It works wherever a bundle's path does."""
    tolerance: NonNegative = 0.01
    """How much higher the new model's loss may be than the live model's, as a fraction of the live model's loss.

    A first model is compared with a constant prediction instead. Its loss may be this much higher only if the
    difference may be chance.
    """
    max_auc_drop: NonNegative = 0.005
    """How much lower the new model's AUC may be than the live model's."""
    when_unsure: Literal["keep", "promote"] = "keep"
    """What to do when there are too few held-out rows to judge the new model.

    `keep` refuses it, and `promote` lets the other checks decide. `promote` also accepts a loss or an AUC that is past
    its limit if part of its 95% interval is within the limit.
    """
    max_calibration_error: NonNegative = 0.1
    """How far the mean prediction may be from the mean label, as a fraction of the mean label.

    Sampling error is allowed on top of this.
    """
    max_rows_ratio: Annotated[float, Field(ge=1)] = 3.0
    """The largest factor by which the number of rows read may differ from that of the live model's run."""
    max_label_change: NonNegative = 0.5
    """How far the mean label may be from that of the live model's run, as a fraction of the earlier mean."""
    max_missing_change: Share = 0.2
    """How far any feature's fraction of missing values may be from what it was in the live model's run."""
    keep: Count | None = None
    """For how many dates to keep the last promoted model, with its workdir. By default all are kept.

    The live model, its parent, and the model that a rollback would restore are always kept.
    """


class Mlflow(Section):
    """This section logs each evaluated model to MLflow. It needs the package extra `mlflow`."""

    tracking_uri: Annotated[str, Field(pattern=r"^[^@]+$")] | None = None
    """The URI of MLflow's tracking server. The default is the environment variable MLFLOW_TRACKING_URI.

    This value is stored with the run, so passwords belong in the environment.
    """
    experiment: str = "sparkwide"
    """The MLflow experiment that receives the runs. It is created if it does not exist."""
    registered_model: str | None = None
    """The registered model of which each trained model becomes a version. The default is the experiment's name."""
    alias: str = "live"
    """The MLflow alias that `promote` and `rollback` move to the live model's version."""
