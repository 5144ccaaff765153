"""Defines `Job`, which holds all sections of a job file and checks that they agree."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, ModelWrapValidatorHandler, PrivateAttr, ValidationError, ValidationInfo, model_validator

from sparkwide.config import retrieval
from sparkwide.config.features import Feature
from sparkwide.config.label import Label
from sparkwide.config.lookups import Aggregate, History, Join
from sparkwide.config.optimizer import Optimizers
from sparkwide.config.outputs import Evaluate, Mlflow, Promote, Score
from sparkwide.config.rows import Sample, Split
from sparkwide.config.section import Many, Section, Text, keys_of, listed
from sparkwide.config.source import Source
from sparkwide.config.training import Model, Train
from sparkwide.config.tuning import Tune
from sparkwide.config.variables import DatedRows
from sparkwide.errors import JobError

_STORED = "stored"


class Job(Section):
    """A job holds all the settings of one run."""

    DAYS_BACK: ClassVar[int] = 28
    """How many days a daily run looks back, where nothing in the job says how far."""

    workdir: Annotated[str, Field(min_length=1)]
    """The folder, as a path or URI, into which the run writes its output."""
    encoded: Annotated[str, Field(min_length=1)] | None = None
    """The folder for the encoded rows, which jobs with other models can share. The default is WORKDIR/encoded."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 1975
    """The random seed, which decides the split, the order of the rows and the initial weights."""
    as_of: Text | None = None
    """The run's logical date in ISO 8601, which decides which of two models is newer.

    The default is the variable `date`.
    """
    input: Source = Field(default_factory=Source)
    derive: dict[str, str] = Field(default_factory=dict)
    """New columns, each given as a name and a Spark SQL expression. Each may use the ones before it.

    It may also use the columns of joins, aggregates and histories, and they may use it.
    """
    join: Many[Join] = ()
    aggregate: Many[Aggregate] = ()
    history: History | None = None
    label: Label
    labels: tuple[Label, ...] = ()
    """Several labels for one model, written as `[[labels]]` blocks instead of `[label]`."""
    split: Split = Field(default_factory=Split)
    sample: Sample = Field(default_factory=Sample)
    features: tuple[Feature, ...] = ()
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

    _by_date: DatedRows = PrivateAttr(DatedRows())
    _chosen: dict[str, Any] = PrivateAttr(default_factory=dict)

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

    @model_validator(mode="before")
    @classmethod
    def _logs_are_split_by_time(cls, given: Any, info: ValidationInfo) -> Any:
        """Makes a split by time the default where rows see earlier rows, unless it keeps each user's rows together."""
        if info.context == _STORED or not isinstance(given, dict):
            return given
        history, split = keys_of(given.get("history")), keys_of(given.get("split", {}))
        if split is None or {"by", "column"} & split.keys():
            return given
        if history:
            time = None if split.get("key") in (user := history.get("user"), [user], (user,)) else history.get("time")
        else:
            time = (keys_of(given.get("input")) or {}).get("time") if given.get("aggregate") else None
        return given | {"split": split | {"by": "time", "column": time}} if time else given

    @model_validator(mode="before")
    @classmethod
    def _retrieval_has_its_own_defaults(cls, given: Any) -> Any:
        is_retrieval = isinstance(given, dict) and (keys_of(given.get("label")) or {}).get("task") == "retrieval"
        return retrieval.with_defaults(given) if is_retrieval else given

    @model_validator(mode="after")
    def _histories_hold_no_held_out_event(self, info: ValidationInfo) -> Self:
        split = self.split
        draws = split.by != "time" and (split.fraction("valid") or split.fraction("test"))
        if info.context == _STORED or not (self.history and draws):
            return self
        if [column.lower() for column in split.key or [self.label_group or ""]] != [self.history.user.lower()]:
            raise ValueError(
                f'split.by = "{split.by}" would put held-out events into the histories of training rows. Leave it out '
                f'to split by time, or set split.key = "{self.history.user}" to hold out whole users'
            )
        return self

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
        if not self.is_judged_on_later_rows and any(block.half_life for block in self.features):
            raise ValueError('half_life needs split.by = "time"')
        if self.train.window and not self.as_of:
            raise ValueError("train.window counts back from the run's date. Pass --var date=..., or set as_of")
        _check_late_labels(self)
        _check_lookups(self)
        if any(label.task == "retrieval" for label in self.labels):
            raise ValueError('task = "retrieval" cannot be one of several [[labels]]')
        if self.recommends != (self.model.type == "two_tower"):
            raise ValueError('task = "retrieval" and model.type = "two_tower" go together')
        if self.recommends and self.history:
            retrieval.check(self, self.history, self.split, self.features)
        elif self.score and self.score.where:
            raise ValueError("score.where chooses among the items of retrieval. For rows, use score.input.where")
        return self._with_score_path()

    def on(self, date: str) -> "Job | None":
        """Returns the job with another date's input, or None if `${date}` alone does not choose the input."""

        def filled(rows: DatedRows, date: str) -> dict[str, Any]:
            sections = rows.on(date)
            joins = tuple(map(Join.model_validate, listed(sections.get("join", ()))))
            return sections | {"input": Source.model_validate(sections["input"]), "join": joins, "as_of": date}

        if not (self._by_date.sections and self.as_of):
            return None
        is_unchanged = all(getattr(self, key) == value for key, value in filled(self._by_date, self.as_of).items())
        return self.model_copy(update=filled(self._by_date, date)) if is_unchanged else None

    @property
    def chosen(self) -> dict[str, Any]:
        """The sections that were chosen from the data because the job listed no features."""
        return self._chosen

    @property
    def days_relearned(self) -> int:
        """How many days, up to its own, a daily run looks at for rows that it has yet to learn."""
        return self.train.window or (self.DAYS_BACK if self.train.init_from else 1)

    @property
    def learns_held_out(self) -> bool:
        given = self.train.learn_held_out
        return bool(self.as_of and self.train.init_from) if given is None else given

    @property
    def time_column(self) -> str | None:
        """The column that says when each row happened."""
        return self.input.time or self.split.column

    @property
    def is_judged_on_later_rows(self) -> bool:
        """Whether the held-out rows follow the training rows in time, as files of their own are taken to."""
        return bool(self.split.column or (self.split.by == "files" and self.input.time))

    @property
    def lookup_time(self) -> str | None:
        """The column whose time a row's aggregates and versions of side rows come from before."""
        return self.time_column or (self.history.time if self.history else None)

    @property
    def aggregate_columns(self) -> list[str]:
        return [column for aggregate in self.aggregate for column in aggregate.columns]

    @property
    def label_time(self) -> str | None:
        """The column that says when a late label became known."""
        return next((label.time for label in self.every_label if label.time), None)

    @property
    def every_label(self) -> tuple[Label, ...]:
        return self.labels or (self.label,)

    @property
    def outcome_columns(self) -> list[str]:
        """The columns of the labels, their weights and their times. Rows to score do not need them."""
        return [column for label in self.every_label for column in (label.column, label.weight, label.time) if column]

    @property
    def label_group(self) -> str | None:
        """The labels' group column. Rows with the same value in it stay in one split."""
        return next((label.group for label in self.every_label if label.group), None)

    @property
    def group(self) -> str | None:
        """The column that groups rows for the ranking metrics."""
        return self.evaluate.group or self.label_group

    @property
    def held_out_keys(self) -> tuple[str, ...]:
        """The columns that are written beside the test split's predictions."""
        return *self.input.keys, *(self.score.per if self.score and not self.score.input else ())

    @property
    def recommends(self) -> bool:
        return self.label.task == "retrieval"

    @property
    def ranking(self) -> bool:
        return any(label.task == "ranking" for label in self.every_label)

    def _with_score_path(self) -> Self:
        if isinstance(self.score, Score):
            vars(self)["score"] = self.score.within(self.workdir)  # The frozen job is not yet visible to callers.
        return self

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        return super().model_copy(update=update, deep=deep)._with_score_path()

    @classmethod
    def of(cls, **sections: Any) -> "Job":
        """Builds and returns a job from keyword arguments, which are the top-level keys of a job file.

        Give each section as a dict, such as `label={"column": "click"}`, and `features` as a list of dicts. Raises
        `JobError` if a key is unknown, missing or invalid.
        """
        return cls._parsed(sections)

    @classmethod
    def _parsed(cls, sections: Mapping[str, Any], context: str | None = None) -> "Job":
        try:
            return cls.model_validate(sections, context=context)
        except ValidationError as error:
            # pydantic counts only a list's valid items, so it also reports a list with a faulty item as too short.
            mistakes = [found for found in error.errors() if found["type"] != "too_short"] or error.errors()
            if "label" not in sections and any(found["loc"][:1] == ("labels",) for found in mistakes):
                # `label` is a copy of the first of `labels`, so its mistakes would be reported twice.
                mistakes = [found for found in mistakes if found["loc"][:1] != ("label",)]
            raise JobError("\n".join(map(_explain, mistakes[:5]))) from None

    def settings(self) -> dict[str, Any]:
        """Returns the keys that were given, as a dict of JSON values, without the defaults.

        `Job.of(**job.settings())` builds the same job again.
        """
        return self.model_dump(mode="json", exclude_unset=True)

    def source_of(self, split: str) -> Source | None:
        """Returns the source of a held-out split that is read separately, or None if it is cut from `[input]`."""
        own = getattr(self.split, split)
        if self.split.by != "files" or self.split.fraction(split) is not None:
            return None
        return (Source(path=(own,)) if isinstance(own, str) else own).read_like(self.input, with_filter=True)


def stored_job(settings: Mapping[str, Any]) -> Job:
    """Returns the job of an earlier run from its stored settings. Its rows are split as they were then."""
    return Job._parsed(settings, _STORED)


def _check_labels(labels: Sequence[Label], evaluate: Evaluate) -> None:
    for place, label in enumerate(labels):
        earlier = {other.column.lower(): other.task for other in labels[:place]}
        if label.column.lower() in earlier:
            raise ValueError(f"labels[{place}]: {label.column!r} is a label twice. Copy the column with [derive]")
        if label.given and earlier.get(label.given.lower()) != "binary":
            raise ValueError(f"given = {label.given!r} must name a binary label of an earlier [[labels]] block")
    if len({group.lower() for group in (evaluate.group, *(label.group for label in labels)) if group}) > 1:
        raise ValueError("the labels and [evaluate] name different groups, and a job has one. Keep only that")


def _check_late_labels(job: Job) -> None:
    if not (timed := [label for label in job.every_label if label.time]):
        return
    if not job.input.time:
        raise ValueError("label.time needs input.time: the column that says when each row happened")
    if len(timed) > 1:
        raise ValueError("only one label may have a time")
    if keys := job.sample.differing("negatives", "source_negatives"):
        raise ValueError(f"sample.{keys[0]} cannot be combined with label.time, since a negative may yet turn positive")
    if any(block.encoding == "target" for block in job.features):
        raise ValueError('encoding = "target" cannot be combined with label.time, since recent labels are incomplete')


def _check_lookups(job: Job) -> None:
    timed = ["aggregate"] * bool(job.aggregate) + [f"join[{index}].time" for index, x in enumerate(job.join) if x.time]
    if timed and not job.lookup_time:
        raise ValueError(f"{timed[0]} needs input.time: the column that says when each row happened")
    names = [name.lower() for name in (*job.aggregate_columns, *job.derive)]
    if twice := [name for name in job.aggregate_columns if names.count(name.lower()) > 1]:
        raise ValueError(f"the column {twice[0]!r} would be made twice. Give each `by` one [[aggregate]] block")
    outcomes = {column.lower() for label in job.every_label for column in (label.column, label.time) if column}
    keys = [column for block in job.aggregate for column in block.by] + [x for block in job.join for x in block.on]
    if taken := [column for column in keys if column.lower() in outcomes]:
        raise ValueError(f"{taken[0]!r} is an outcome, so a join or an aggregate by it would give the label away")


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
