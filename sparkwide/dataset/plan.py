"""Plans how a job's raw rows are read, derived and split. The gate finds held-out rows again by the same plan."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Job, Sample, Source
from sparkwide.dataset.bad_rows import Checked
from sparkwide.dataset.copies import Identity, Sampler
from sparkwide.dataset.encoded import CARRIED_OVER, HELD_OUT, Recipe
from sparkwide.dataset.funnel import Funnel
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.preparing import CONTENT, DESTINATION, Preparer
from sparkwide.dataset.spellings import spellings_of
from sparkwide.dataset.split import Splitter, content_columns, period_starts
from sparkwide.encodings.continuing import continued
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.registry import ENCODINGS
from sparkwide.encodings.resolve import find_column, resolve
from sparkwide.errors import JobError
from sparkwide.sources.derive import Kind, mentioned, named, needed_by, words
from sparkwide.sources.history import with_histories
from sparkwide.sources.rows import FrameRows, Rows, columns_of, visible
from sparkwide.sources.source import OpenSource, given, open_source
from sparkwide.sources.versions import Version
from sparkwide.spark import sql
from sparkwide.spark.arrow import with_columns
from sparkwide.tasks import TASKS


@dataclass(frozen=True)
class Part:
    """Some of a job's rows, together with the preparer that tasks apply to them."""

    rows: Rows
    preparer: Preparer

    def with_findings(self) -> DataFrame:
        return with_columns(self.rows.frame, self.preparer.findings, self.preparer.findings_schema)

    def with_fitted_funnel(self) -> "Part":
        """Returns the part with its funnel fitted, which takes an extra pass over the rows to count missing labels."""
        preparer = self.preparer
        if not preparer.funnel.steps:
            return self

        def count(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for prepared in map(preparer.labelled, filter(len, batches)):
                kinds = np.column_stack([prepared.destinations, preparer.funnel.states(prepared.outcomes)])
                kinds, counts = np.unique(kinds, axis=0, return_counts=True)
                yield pa.record_batch([kinds.tolist(), counts], schema)

        schema = pa.schema({"kind": pa.list_(pa.int8()), "rows": pa.int64()})
        found = sorted(self.rows.map(count, self.rows.schema.names, schema).groupBy("kind").sum().collect())
        kinds = np.array([kind for kind, _ in found]).reshape(-1, 1 + len(preparer.encoder.targets))
        funnel = preparer.funnel.fitted(kinds[:, 0], kinds[:, 1:], np.array([rows for _, rows in found]))
        return Part(self.rows, replace(preparer, funnel=funnel))


class Plan:
    def __init__(
        self,
        spark: SparkSession,
        job: Job,
        frame: DataFrame | None = None,
        recipe: Recipe | None = None,
    ) -> None:
        """Opens the job's sources. To find the rows of an earlier run again, pass that run's `recipe`."""
        self.spark, self.job, self._recipe = spark, job, recipe
        self.identity = recipe.identity if recipe else Identity()
        """Which rows count as the same row. The encode stage replaces this if the rows turn out to need another."""
        self.main = self._open(job.input) if frame is None else given(job.input, frame)
        self.sources = {"input": self.main}
        """The open sources by name: "input", and each held-out split that has a separate source."""
        for split in HELD_OUT:
            if source := job.source_of(split):
                self.sources[split] = self._open(source).having(self.main.columns)

    @cached_property
    def types(self) -> dict[str, Kind]:
        expressions = [*self.job.derive.values(), *(source.settings.where for source in self.sources.values())]
        return {column: self.main.kind_of(column) for column in mentioned(expressions, self.main.columns)}

    @cached_property
    def rows(self) -> Rows:
        """The rows of `[input]`, with their derived columns and histories."""
        return self._rows_of(self.main)

    @cached_property
    def starts(self) -> dict[str, float]:
        return self._recipe.starts if self._recipe else period_starts(self.job, self.main, self.rows)

    @property
    def versions(self) -> dict[str, Version]:
        return {name: source.version for name, source in self.sources.items()}

    @cached_property
    def rough_count(self) -> int:
        return sum(source.rough_count(self._derived(source)) for source in self.sources.values())

    def sampler(self, encoder: Encoder) -> Sampler | None:
        """Returns a sampler that looks for copies of rows, or None if a time or a history tells the rows apart."""
        if self.job.split.column or self.job.history:
            return None

        def sources(columns: list[str]) -> list[str]:
            return named([*columns, *words(needed_by(columns, self.job.derive).values())], self.main.columns)

        features = sources(encoder.input_columns)
        left_out = {*sources(self.job.outcome_columns)} - {*features}
        everywhere = [list(map(str.lower, source.columns)) for source in self.sources.values()]
        columns = [x for x in content_columns(self.job, self.main) if x not in left_out]
        columns = [x for x in columns if all(x.lower() in own for own in everywhere)]
        keys = named(self.job.input.keys, columns)
        features = [x for x in features if x in columns]
        features = [x for x in features if x not in keys] or features
        return Sampler(columns, features, self.rough_count) if features else None

    def encoder(self, parent: Parent | None) -> Encoder:
        """Returns the job's encoder, not yet fitted.

        A change that a warm start cannot carry over is refused here, before any heavy work.
        """
        schema, files = self.rows.schema, [source.files for source in self.sources.values() if source.files]
        features = [
            feature.with_declared_ids(
                max((rows.sizes.get(feature.columns[0], 0) for rows in files), default=0),
                may_start_at_1=feature.columns == ("ids",) and any(x.format in ("libsvm", "tfrecord") for x in files),
            )
            for feature in resolve(
                self.job, visible(schema.names), [x.name for x in schema if pa.types.is_list(x.type)]
            )
        ]
        job = self.job
        targets = [TASKS[label.objective].of(label, place) for place, label in enumerate(job.every_label)]
        if job.history:  # A history that is passed to the model later must be cut to the same length as in training.
            described = [job.history.item, *job.history.attributes]
            features = [f.as_history(described, job.history.max_length) for f in features]
        encoder = Encoder(
            features=features,
            targets=targets,
            lists_labels=bool(job.labels),
            derive=job.derive,
            types=self.types,
            spellings=spellings_of(job, features, self.types, self.main, schema),
        ).with_features()
        return continued(encoder, parent.manifest.encoder) if parent else encoder

    def parts(self, encoder: Encoder, parent: Parent | None = None) -> list[Part]:
        own = [self._part(encoder, name, source) for name, source in self.sources.items()]
        carried = self._held_out_by(parent, encoder, own) if parent and self.job.train.learn_held_out else []
        return [part.with_fitted_funnel() for part in own + carried]

    def checked(self, encoder: Encoder) -> list[Checked]:
        def check(name: str, source: OpenSource) -> DataFrame:
            return self._part(encoder, name, source).with_findings()

        return [Checked(source, partial(check, name)) for name, source in self.sources.items()]

    def replay(self, encoder: Encoder, split: str) -> DataFrame:
        """Returns the raw rows that `encoder` put into a held-out split, with their `Preparer.findings`."""
        name = split if split in self.sources else "input"
        return (
            self._part(encoder, name, self.sources[name])
            .with_fitted_funnel()
            .with_findings()
            .where(f"{DESTINATION} = '{split}'")
        )

    def _open(self, source: Source) -> OpenSource:
        job = self.job
        named = [column for label in job.every_label for column in (label.weight, label.exposure)]
        named += [label.column for label in job.every_label if TASKS[label.objective].READS_NUMBERS]
        named += [pattern for f in job.features if ENCODINGS[f.encoding].READS_NUMBERS for pattern in f.columns]
        return open_source(self.spark, source, list(filter(None, named)), job.derive)

    def _derived(self, source: OpenSource) -> Rows:
        if taken := [name for name in self.job.derive if name.lower() in map(str.lower, source.columns)]:
            raise JobError(f"derive.{taken[0]}: the data already has a column of that name. Choose another.")
        used = mentioned([*self.job.derive.values(), source.settings.where], source.columns)
        return source.with_sql(self.job.derive, {x: self.types.get(x) or source.kind_of(x) for x in used})

    def _rows_of(self, source: OpenSource) -> Rows:
        job, rows = self.job, self._derived(source)
        if not job.history:
            return rows
        numeric_time = source.is_numeric(rows, job.history.time)
        return FrameRows(with_histories(rows.frame, job.history, numeric_time, job.label.column, job.seed))

    def _part(self, encoder: Encoder, name: str, source: OpenSource) -> Part:
        """Returns a source's `Part`. A column that is missing or has the wrong type is refused before any task runs."""
        job, rows = self.job, self.rows if source is self.main else self._rows_of(source)
        columns, content = visible(rows.schema.names), content_columns(job, source)
        needed = [(f"label.{key}", getattr(x, key)) for x in job.every_label for key in ("column", "weight", "group")]
        for key, column in (*needed, *((f"The {name} rows", column) for column in encoder.input_columns)):
            if column:
                find_column(column, columns, key)
        named = {
            "input.keys": job.input.keys,
            "score.per": job.held_out_keys,
            "evaluate": (*job.evaluate.slices, job.group),
        }
        passthrough = dict.fromkeys(find_column(x, columns, key) for key in named for x in named[key] if x)

        preparer = Preparer(job, encoder, name, content, list(passthrough), Funnel(encoder.targets))
        if name == "input":
            splitter = Splitter.of(job, source, rows, self.starts, self.identity)
            rows = splitter.ready(rows, content, encoder, preparer.outcomes)
            has_sums = any(f.has_sums for f in encoder.features)
            preparer = replace(preparer, destination=splitter, splitter=splitter if has_sums else None)
        preparer(pa.RecordBatch.from_pylist([], rows.schema))
        return Part(rows, preparer)

    def _held_out_by(self, parent: Parent, encoder: Encoder, own: list[Part]) -> list[Part]:
        """Returns, as training rows, the rows that the parent's run held out and that this run does not read itself."""
        recipe = parent.manifest.data.recipe
        changes = {key: getattr(recipe.job, key) for key in ("input", "split", "seed")} | {"sample": Sample()}
        earlier = Plan(self.spark, self.job.model_copy(update=changes), None, recipe)
        today = reduce(DataFrame.union, map(_contents, own))
        parts = []
        for part in (earlier._part(encoder, name, source) for name, source in earlier.sources.items()):
            held_out = part.with_findings().where(f"{DESTINATION} IN ({sql.literals(HELD_OUT)})")
            rows = FrameRows(held_out.join(today, CONTENT, "left_anti"))
            preparer = replace(own[0].preparer, destination=CARRIED_OVER, content=part.preparer.content, passthrough=())
            if preparer.splitter:  # The rows are still numbered as they were in the earlier run.
                preparer = replace(preparer, splitter=replace(preparer.splitter, identity=recipe.identity))
            parts.append(Part(rows, preparer))
        return parts


def _contents(part: Part) -> DataFrame:
    names = part.preparer.content

    def digests(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return (pa.record_batch({CONTENT: columns_of(x).digest(names).view(np.int64)}) for x in batches)

    return part.rows.map(digests, names, pa.schema({CONTENT: pa.int64()}))
