"""The whole job."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, ModelWrapValidatorHandler, ValidationError, model_validator

from sparkwide.config.features import Feature
from sparkwide.config.label import Label
from sparkwide.config.optimizer import Optimizers
from sparkwide.config.outputs import Evaluate, Mlflow, Promote, Score
from sparkwide.config.rows import Sample, Split
from sparkwide.config.section import Section, Text
from sparkwide.config.source import History, Source
from sparkwide.config.training import Model, Train
from sparkwide.config.tuning import Tune
from sparkwide.errors import JobError


class Job(Section):
    """Everything that one run needs to know."""

    workdir: Annotated[str, Field(min_length=1)]
    """A path or URI for everything that the run writes."""
    encoded: Annotated[str, Field(min_length=1)] | None = None
    """The folder of encoded rows, which jobs with other models can share. WORKDIR/encoded if absent."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 1975
    """Decides the split, the order of rows and the first weights."""
    as_of: Text | None = None
    """The run's logical date in ISO 8601, by which models are ordered. The variable `date` if absent."""
    input: Source = Field(default_factory=Source)
    derive: dict[str, str] = Field(default_factory=dict)
    """New columns, in Spark SQL. Each may use those before it."""
    history: History | None = None
    label: Label
    labels: tuple[Label, ...] = ()
    """Several labels for one model, in place of `[label]`."""
    split: Split = Field(default_factory=Split)
    sample: Sample = Field(default_factory=Sample)
    features: Annotated[tuple[Feature, ...], Field(min_length=1)]
    model: Model = Field(default_factory=Model)
    optimizer: Optimizers = Field(default_factory=lambda: Optimizers.model_validate({}))
    train: Train = Field(default_factory=Train)
    evaluate: Evaluate = Field(default_factory=Evaluate)
    score: Score | None = None
    promote: Promote | None = None
    tune: Tune = Field(default_factory=Tune)
    mlflow: Mlflow | None = None
    spark: dict[str, Text] = Field(default_factory=dict)
    """Spark settings, such as `"spark.driver.memory" = "8g"`, for a session that sparkwide starts."""

    @model_validator(mode="wrap")
    @classmethod
    def _first_label_stands_for_all(cls, given: Any, validate: ModelWrapValidatorHandler[Self]) -> Self:
        if not (isinstance(given, dict) and isinstance(given.get("labels"), list | tuple) and given["labels"]):
            return validate(given)
        job = validate({"label": given["labels"][0]} | given)
        if job.label != job.labels[0]:
            raise ValueError("give either [label] or [[labels]]")
        job.model_fields_set.discard("label")
        return job

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        _check_labels(self.every_label, self.evaluate)
        if self.label.task != "binary" or len(self.labels) > 1:
            if keys := self.sample.differing("negatives", "source_negatives"):
                raise ValueError(f"sample.{keys[0]} applies to a binary task with one label")
            if self.model.output == "softmax" and self.labels:
                raise ValueError('model.output = "softmax" applies to a binary task with one label')
        if self.train.monitor == "auc" and self.label.task != "binary":
            raise ValueError('train.monitor = "auc" applies to a binary task')
        if self.ranking and (keys := self.sample.differing("train", "valid", "test")):
            raise ValueError(
                f"sample.{keys[0]} would take rows out of a ranking's lists. Leave out whole ones with where"
            )
        if self.score and self.score.top and self.label.task == "multiclass":
            raise ValueError("score.top needs a prediction that can be ordered, and a class is none")
        if self.split.by != "time" and any(block.half_life for block in self.features):
            raise ValueError('half_life needs split.by = "time"')
        return self._with_score_path()

    @property
    def every_label(self) -> tuple[Label, ...]:
        return self.labels or (self.label,)

    @property
    def outcome_columns(self) -> list[str]:
        """The labels and their weights, which rows to score need not have."""
        return [column for label in self.every_label for column in (label.column, label.weight) if column]

    @property
    def label_group(self) -> str | None:
        """The column whose rows stay in one split."""
        return next((label.group for label in self.every_label if label.group), None)

    @property
    def group(self) -> str | None:
        """The column within whose values metrics rank rows."""
        return self.evaluate.group or self.label_group

    @property
    def held_out_keys(self) -> tuple[str, ...]:
        """The columns that come back with the test split's predictions."""
        return *self.input.keys, *(self.score.per if self.score and not self.score.input else ())

    @property
    def ranking(self) -> bool:
        return any(label.task == "ranking" for label in self.every_label)

    def _with_score_path(self) -> Self:
        if isinstance(self.score, Score):
            vars(self)["score"] = self.score.within(self.workdir)  # frozen, but not yet handed out
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        return super().model_copy(update=update, deep=deep)._with_score_path()

    @classmethod
    def of(cls, **sections: Any) -> "Job":
        """Builds a job from the keys of a job file, with sections as dicts. Raises `JobError`."""
        try:
            return cls.model_validate(sections)
        except ValidationError as error:
            # pydantic counts only a list's valid items, and so finds one with a faulty item too short as well.
            mistakes = [found for found in error.errors() if found["type"] != "too_short"] or error.errors()
            if "label" not in sections and any(found["loc"][:1] == ("labels",) for found in mistakes):
                mistakes = [found for found in mistakes if found["loc"][:1] != ("label",)]  # a copy of the first
            raise JobError("\n".join(map(_explain, mistakes[:5]))) from None

    def settings(self) -> dict[str, Any]:
        """The keys that were given, as JSON. `Job.of(**job.settings())` is the same job."""
        return self.model_dump(mode="json", exclude_unset=True)

    def source_of(self, split: str) -> Source | None:
        """The rows of a split that has its own."""
        own = getattr(self.split, split)
        if self.split.by != "files" or self.split.fraction(split) is not None:
            return None
        return (Source(path=(own,)) if isinstance(own, str) else own).read_like(self.input, with_filter=True)


def _check_labels(labels: Sequence[Label], evaluate: Evaluate) -> None:
    for place, label in enumerate(labels):
        earlier = {other.column.lower(): other.task for other in labels[:place]}
        if label.column.lower() in earlier:
            raise ValueError(f"labels[{place}]: {label.column!r} is a label twice. Copy the column with [derive]")
        if label.given and earlier.get(label.given.lower()) != "binary":
            raise ValueError(f"given = {label.given!r} must name a binary label of an earlier [[labels]] block")
    if len({group.lower() for group in (evaluate.group, *(label.group for label in labels)) if group}) > 1:
        raise ValueError("the labels and [evaluate] name different groups, and a job has one. Keep only that")


def _explain(error: Any) -> str:
    # Unions add the names of their branches to the location; only keys and positions mean something here.
    steps = [step for step in error["loc"] if isinstance(step, int) or not set(step) & set("[-")]
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps).lstrip(".")
    if error["type"] == "missing":
        return f"{place} is missing. Add it to the job."
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if error["type"] != "value_error":
        message += f", not {error['input']!r:.80}"
    return f"{place}: {message}" if place else message
