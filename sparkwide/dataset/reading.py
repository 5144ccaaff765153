"""A job's raw rows: read, derived, checked and assigned to splits."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial, reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkwide.config import Job, Source
from sparkwide.dataset.arrange import ORDER, arranged, partitions_for
from sparkwide.dataset.bad_rows import Checked, stopping
from sparkwide.dataset.batch import LABEL, PASSTHROUGH, WEIGHT
from sparkwide.dataset.encoded import HELD_OUT, Recipe
from sparkwide.dataset.labels import label_of, weight_of
from sparkwide.dataset.projection import Projection
from sparkwide.dataset.split import CONTENT, SPLIT, content_hash, period_starts, split_of
from sparkwide.dataset.tokens import tokens, was_cut
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column, resolve
from sparkwide.encodings.spec import CATEGORICAL, NUMERICAL
from sparkwide.errors import JobError
from sparkwide.sources import history
from sparkwide.sources.derive import Kind, derived, mentioned
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.source import Opened, given, open_source, visible
from sparkwide.spark import sql
from sparkwide.tasks import TASKS

RAW = "_sparkwide_raw"
CARRIED_OVER = "_sparkwide_carried_over"
LABELLED = "_sparkwide_labelled"


def cut_flag(stored: str) -> str:
    return f"{stored}_cut"


@dataclass(frozen=True)
class Part:
    """One source of a job. Its rows all go to `split`, or without one are divided by the job's rule."""

    opened: Opened
    split: str | None


class Reading:
    def __init__(
        self,
        spark: SparkSession,
        job: Job,
        frame: DataFrame | None = None,
        starts: Mapping[str, float] | None = None,
    ) -> None:
        self.spark, self.job, self._starts = spark, job, starts
        self.main = self._open(job.input) if frame is None else given(job.input, frame)
        own = {split: job.source_of(split) for split in HELD_OUT}
        self.parts = [
            Part(self.main, None),
            *(Part(self._open(source), split) for split, source in own.items() if source),
        ]

    @cached_property
    def types(self) -> dict[str, Kind]:
        used = mentioned(
            [*self.job.derive.values(), *(part.opened.source.where for part in self.parts)],
            visible(self.main.frame),
        )
        return {column: self.main.kind_of(column) for column in used}

    @cached_property
    def rows(self) -> DataFrame:
        """Of `[input]`, with derived columns and histories."""
        return self._rows_of(self.main)

    @cached_property
    def starts(self) -> dict[str, float]:
        if self._starts is not None:
            return dict(self._starts)
        return period_starts(self.rows, self.job, self.main.is_numeric(self.rows, self.job.split.column))

    @cached_property
    def partitions(self) -> int:
        return partitions_for(sum(part.opened.rough_rows(self._derived(part.opened)) for part in self.parts))

    def unfitted_encoder(self) -> Encoder:
        arrays = [field.name for field in self.rows.schema if isinstance(field.dataType, T.ArrayType)]
        features = resolve(self.job, visible(self.rows), arrays)
        files = [part.opened.files for part in self.parts if part.opened.files]
        changes: dict[str, dict[str, object]] = {}
        for feature in (f for f in features if f.encoding == "ids"):
            settings, column = feature.settings, feature.columns[0]
            buckets = settings.buckets or max((rows.sizes.get(column, 0) for rows in files), default=0)
            is_open = (
                settings.first_id is None
                and any(rows.format in ("libsvm", "tfrecord") for rows in files)
                and column == "ids"
            )
            changes[feature.name] = {"buckets": buckets, "first_id": None if is_open else feature.first_id}
        target = TASKS[self.job.label.task]()
        return Encoder(features=features, targets=(target,), derive=self.job.derive, types=self.types).with_features(
            changes
        )

    def checked(self, encoder: Encoder) -> list[Checked]:
        def check(split: str | None, opened: Opened) -> DataFrame:
            projection, _ = self._projected(Part(opened, split), encoder)
            return projection.select({PROBLEM: projection.problem()}, keep=True)

        return [Checked(part.opened, partial(check, part.split)) for part in self.parts]

    def prepared(self, encoder: Encoder, *, strict: bool = False, raw: bool = False) -> DataFrame:
        """Every row with its tokens, label, weight and split. With `strict`, a bad row fails its task."""
        return reduce(DataFrame.unionByName, [self._prepared(part, encoder, strict, raw) for part in self.parts])

    def texts(self, encoder: Encoder, stored: list[str]) -> DataFrame:
        """The canonical texts of some features, in the rows of `[input]`."""
        projection = Projection(self.rows)
        found = tokens(projection, encoder, as_text=CATEGORICAL, fitting=True, in_training="true")
        return projection.select({column: found[column] for column in stored})

    def replay(self, encoder: Encoder, split: str) -> DataFrame:
        """The raw rows that encoding put into a held-out split, with CONTENT, and label and weight in LABELLED."""
        if getattr(self.job.sample, split) < 1:
            rows = arranged(self.prepared(encoder, raw=True), self.job, self.partitions)
        else:
            parts = [part for part in self.parts if part.split == split] or self.parts[:1]
            rows = self._prepared(parts[0], encoder, strict=False, raw=True).where(f"{PROBLEM} IS NULL")
        return rows.where(f"{SPLIT} = '{split}'").selectExpr(
            f"{RAW}.*", CONTENT, f"struct({LABEL}, {WEIGHT}) AS {LABELLED}"
        )

    def held_out_by(self, earlier: Recipe, encoder: Encoder) -> DataFrame:
        """As training rows: those that an earlier run held out, and that are not among this run's own."""
        job = self.job.model_copy(update={key: getattr(earlier.job, key) for key in ("input", "split", "seed")})
        rows = (
            Reading(self.spark, job, starts=earlier.starts)
            .prepared(encoder)
            .where(f"{SPLIT} != 'train' AND {PROBLEM} IS NULL")
        )
        own = reduce(DataFrame.union, [self._rows_of(part.opened).select(CONTENT) for part in self.parts])
        return sql.select(rows.join(own, CONTENT, "left_anti"), {SPLIT: "'train'", CARRIED_OVER: "true"}, keep=True)

    def _open(self, source: Source) -> Opened:
        job = self.job
        named = [job.label.weight, job.label.column if job.label.task == "regression" else None]
        named += [pattern for f in job.features if f.encoding in NUMERICAL for pattern in f.columns]
        return open_source(self.spark, source, list(filter(None, named)), job.derive)

    def _derived(self, opened: Opened) -> DataFrame:
        columns = visible(opened.frame)
        if taken := [name for name in self.job.derive if name.lower() in map(str.lower, columns)]:
            raise JobError(f"derive.{taken[0]}: the data already has a column of that name. Choose another.")
        types = {
            column: self.types.get(column) or opened.kind_of(column)
            for column in mentioned([*self.job.derive.values(), opened.source.where], columns)
        }
        return derived(opened.frame, self.job.derive, types, opened.source.where, opened.partition_columns)

    def _rows_of(self, opened: Opened) -> DataFrame:
        job, label = self.job, self.job.label
        rows = events = self._derived(opened)
        if job.history:
            rows = history.with_histories(events, job.history, opened.is_numeric(events, job.history.time))
            if job.history.negatives:
                rows = history.with_negatives(rows, events, job.history, label.column, job.seed)
        # Were the label part of the content, rows with equal features would be split by their labels.
        outcomes = {label.column.lower(), (label.weight or "").lower()}
        content = content_hash(rows, [column for column in visible(opened.frame) if column.lower() not in outcomes])
        return rows.selectExpr("*", f"{content} AS {CONTENT}")

    def _projected(self, part: Part, encoder: Encoder) -> tuple[Projection, dict[str, str]]:
        job, rows = self.job, self.rows if part.opened is self.main else self._rows_of(part.opened)
        columns, projection = visible(rows), Projection(rows)
        split = projection.let(
            sql.literal(part.split)
            if part.split
            else split_of(projection, columns, job, self.starts, part.opened.is_numeric(rows, job.split.column))
        )
        label, weight = label_of(projection, columns, job.label), weight_of(projection, columns, job.label)
        result = tokens(projection, encoder, as_text=("onehot",), fitting=True, in_training=f"{split} = 'train'")
        result |= {cut_flag(f.stored): was_cut(projection, encoder, f) for f in encoder.lists if f.settings.max_length}
        order = f"xxhash64({job.seed}, {projection.let(CONTENT)}, {label}, {weight}, {split})"
        if job.sample.source_negatives < 1:  # held-out negatives stand for those that the source left out
            weight += f" / if({split} != 'train' AND {label} = 0, {job.sample.source_negatives!r}D, 1)"
        result |= {ORDER: order, LABEL: label, WEIGHT: weight, SPLIT: split, CONTENT: CONTENT}
        if carried := self._carried(columns):
            result[PASSTHROUGH] = f"if({split} = 'train', NULL, {projection.let(sql.struct(carried))})"
        return projection, result

    def _carried(self, columns: list[str]) -> list[str]:
        """What scoring and evaluating need of a held-out row, besides its features."""
        job = self.job
        named = {"input.keys": job.input.keys, "evaluate": (*job.evaluate.slices, job.evaluate.group)}
        return list(dict.fromkeys(find_column(name, columns, key) for key in named for name in named[key] if name))

    def _prepared(self, part: Part, encoder: Encoder, strict: bool, raw: bool) -> DataFrame:
        projection, columns = self._projected(part, encoder)
        # `checked` explains, if it comes to that.
        problem = projection.problem(explained=False, reaction=stopping if strict else str)
        if raw:
            columns[RAW] = sql.struct(visible(projection.frame))
        return projection.select(columns | {PROBLEM: problem, CARRIED_OVER: "false"})
