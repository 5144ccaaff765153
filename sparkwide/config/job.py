"""The whole job."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, ValidationError, model_validator

from sparkwide.config.features import Feature
from sparkwide.config.optimizer import Optimizers
from sparkwide.config.outputs import Evaluate, Promote, Score
from sparkwide.config.rows import Label, Sample, Split
from sparkwide.config.section import Section, Text
from sparkwide.config.source import History, Source
from sparkwide.config.training import Model, Train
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
    split: Split = Field(default_factory=Split)
    sample: Sample = Field(default_factory=Sample)
    features: Annotated[tuple[Feature, ...], Field(min_length=1)]
    model: Model = Field(default_factory=Model)
    optimizer: Optimizers = Field(default_factory=lambda: Optimizers.model_validate({}))
    train: Train = Field(default_factory=Train)
    evaluate: Evaluate = Field(default_factory=Evaluate)
    score: Score | None = None
    promote: Promote | None = None
    spark: dict[str, Text] = Field(default_factory=dict)
    """Spark settings, such as `"spark.driver.memory" = "8g"`, for a session that sparkwide starts."""

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        if self.label.task != "binary":
            if keys := self.sample.given("negatives", "source_negatives"):
                raise ValueError(f"sample.{keys[0]} applies to a binary task")
            if self.train.monitor == "auc":
                raise ValueError('train.monitor = "auc" applies to a binary task')
        return self._with_score_path()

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
