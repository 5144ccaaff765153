"""Plans how a job's raw rows are read, derived and split. The gate finds held-out rows again by the same plan."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkwide import transforms
from sparkwide.config import Job, Split
from sparkwide.dataset.bad_rows import Checked
from sparkwide.dataset.context import context_of
from sparkwide.dataset.copies import Identity, Sampler
from sparkwide.dataset.encoded import DEFERRED, DESTINATIONS, HELD_OUT, Recipe
from sparkwide.dataset.funnel import Funnel
from sparkwide.dataset.key_columns import ROW_HASHES, KeyFormat
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.preparing import CONTENT, DESTINATION, Preparer
from sparkwide.dataset.recipe import row_settings
from sparkwide.dataset.spellings import spellings_of
from sparkwide.dataset.split import Splitter, content_columns, period_starts, sample_of_moments
from sparkwide.dataset.survey import digest_of
from sparkwide.encodings.continuing import continued
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column, resolve
from sparkwide.errors import NoRows
from sparkwide.online.lookup import Timing
from sparkwide.sources.clock import Clock
from sparkwide.sources.derive import named
from sparkwide.sources.rows import Rows, columns_for, visible
from sparkwide.sources.source import OpenSource, given
from sparkwide.sources.versions import Version
from sparkwide.spark import sql
from sparkwide.spark.arrow import with_columns
from sparkwide.storage.location import Location
from sparkwide.tasks import TASKS
from sparkwide.transforms import Context, Transform
from sparkwide.transforms.served import save_timelines, translated_for

_LABEL_COLUMNS = ("column", "weight", "group", "time")
_SERVED_FROM = 0.75  # A bundle can take rows from this quantile of the input's times on.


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
        found = sorted(map(tuple, self.rows.map(count, self.rows.schema.names, schema).groupBy("kind").sum().collect()))
        found += [([DESTINATIONS.index(DEFERRED), *kind[1:]], rows) for kind, rows in found if kind[0]]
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
        optional: Iterable[str] = (),
        *,
        run: "Plan | None" = None,
        scratch: Location | None = None,
    ) -> None:
        """Opens the job's sources. To find the rows of an earlier run again, pass that run's `recipe`.

        The `optional` columns count as missing values if the input lacks them, as an older day lacks a new feature.
        For an earlier day, `run` is the plan of the run's own day. With `scratch`, nothing is written anywhere else.
        """
        self.spark, self.job, self._recipe = spark, job, recipe
        self.identity = recipe.identity if recipe else Identity()
        """Which rows count as the same row. The encode stage replaces this if the rows turn out to need another."""
        context = replace(
            context_of(spark, job),
            of_the_run=run.context if run else None,
            scratch=run.context.scratch if run else scratch,
        )
        self.main = context.open(job.input) if frame is None else given(job.input, frame)
        if not self.main.columns:
            raise NoRows(f"{job.input.origin or 'The DataFrame'} is empty, and so has no columns. Check what wrote it.")
        self.main = self.main.filled(optional)
        self.sources = {"input": self.main}
        """The open sources by name: "input", and each held-out split that has a separate source."""
        for split in HELD_OUT:
            if source := job.source_of(split):
                self.sources[split] = context.open(source).having(self.main.columns)
        self.context: Context = context.with_logs([self.main])
        """The context of the rows of `[input]`, which see no event of a held-out split's own source."""
        self.whole_context = context.with_logs([*self.sources.values()]) if len(self.sources) > 1 else self.context

    @property
    def transforms(self) -> list[Transform]:
        return self._transformed[0]

    @property
    def rows(self) -> Rows:
        """The rows of `[input]`, after the transforms."""
        return self._transformed[1].rows

    @cached_property
    def _transformed(self) -> tuple[list[Transform], OpenSource]:
        return transforms.of_job(self.context, self.main)

    def served(self, encoder: Encoder, root: Location) -> list[Transform]:
        """Saves in `root` what `predict` needs of the transforms, and returns them as a bundle stores them."""

        def horizon_of(timing: Timing) -> float:
            if (moments := self._moments.get(timing.column)) is None:
                clock = Clock(timing.column, timing.is_numeric, timing.time_format)
                moments = sample_of_moments(clock, self.rows, content_columns(self.job, self.main))
            held_out = self.starts.values() if timing.column == self.job.split.column else ()
            return min([float(np.quantile(moments, _SERVED_FROM, method="lower")), *held_out])

        save_timelines(encoder.scoring_columns, self.transforms, self.whole_context, cache(horizon_of), root)
        return translated_for(encoder.scoring_columns, self.transforms, self.main, self.context)

    @cached_property
    def starts(self) -> dict[str, float]:
        if self._recipe:
            return self._recipe.starts
        column = self.job.split.column
        return period_starts(self.job.split, self.clocks[column], self._moments[column]) if column else {}

    @cached_property
    def clocks(self) -> dict[str, Clock]:
        """The clock of each column of times, with its plausible range. The first says when a row happened."""
        if recipe := self._recipe:
            return {name: replace(x, plausible=recipe.plausible.get(name)) for name, x in self._bare_clocks.items()}
        return {name: x.fitted(self._moments[name], self.job.as_of) for name, x in self._bare_clocks.items()}

    @cached_property
    def _bare_clocks(self) -> dict[str, Clock]:
        columns = filter(None, (self.job.input.time, self.job.split.column))
        return {column: Clock.of(self.job, self._transformed[1], self.rows, column) for column in columns}

    @cached_property
    def _moments(self) -> dict[str, np.ndarray]:
        content = content_columns(self.job, self.main)
        return {name: sample_of_moments(clock, self.rows, content) for name, clock in self._bare_clocks.items()}

    def span(self, column: str) -> float:
        """Returns how far apart the first and the last plausible time of a column lie."""
        name = find_column(column, self.clocks, "The time column")
        moments = self._moments[name]
        return float(np.ptp(moments[~self.clocks[name].is_absurd(moments)])) if len(moments) else 0.0

    def recipe(self) -> Recipe:
        plausible = {name: clock.plausible for name, clock in self.clocks.items() if clock.plausible}
        clock = self.clocks.get(self.job.split.column or self.job.input.time or "")
        return Recipe(
            settings=row_settings(self.job),
            starts=self.starts,
            identity=self.identity,
            plausible=plausible,
            counts_seconds=not (clock and clock.is_numeric),
            chosen=self.job.chosen,
        )

    def digest(self, encoder: Encoder) -> int:
        """Returns what `Survey.digest` would be for these rows, without encoding them."""
        names = [*content_columns(self.job, self.main), *self.job.outcome_columns]

        def digests(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            total = sum(digest_of(columns_for(encoder, batch), names) for batch in batches)
            yield pa.record_batch({"digest": [str(total)]})

        self._find_columns(self.job.outcome_columns, self.rows, "label")
        found = self.rows.map(digests, self.rows.schema.names, pa.schema({"digest": pa.string()})).collect()
        return sum(int(row[0]) for row in found) % 2**64

    @property
    def versions(self) -> dict[str, Version]:
        """The versions of the sources, and of the side tables and earlier days that the transforms read."""
        own = {name: source.version for name, source in self.sources.items()}
        return own | self.context.versions if self.transforms else own

    @cached_property
    def rough_count(self) -> int:
        filtered = partial(transforms.for_training, self.transforms[:1], context=self.context)
        return sum(source.rough_count(filtered(source).rows) for source in self.sources.values())

    def sampler(self, encoder: Encoder) -> Sampler | None:
        """Returns a sampler that looks for copies of rows, or None if a time or a history tells the rows apart."""
        if self.job.split.column or any(transform.READS_LOG for transform in self.transforms):
            return None
        features = self.sources_of(encoder.input_columns)
        left_out = {*self.sources_of(self.job.outcome_columns)} - {*features}
        everywhere = [list(map(str.lower, source.columns)) for source in self.sources.values()]
        columns = [x for x in content_columns(self.job, self.main) if x not in left_out]
        columns = [x for x in columns if all(x.lower() in own for own in everywhere)]
        keys = named(self.job.input.keys, columns)
        features = [x for x in features if x in columns]
        features = [x for x in features if x not in keys] or features
        return Sampler(columns, features, self.rough_count) if features else None

    def sources_of(self, columns: Sequence[str]) -> list[str]:
        """Returns the source's columns that these are, or are derived from."""
        return named(transforms.inputs_of(self.transforms, columns), self.main.columns)

    def looks_back(self, columns: Sequence[str]) -> bool:
        """Returns whether any of these columns is made from earlier rows of the log."""
        made = [name for transform in self.transforms if transform.READS_LOG for name in transform.makes]
        return bool(made and named(transforms.inputs_of(self.transforms, columns), made))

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
        for transform in self.transforms:
            features = [transform.adjusted(feature, self.transforms) for feature in features]
        read = [column for transform in self.transforms for column in (*transform.types, *transform.trains_on)]
        encoder = Encoder(
            features=features,
            targets=targets,
            lists_labels=bool(job.labels),
            transforms=self.transforms,
            spellings=spellings_of(job, features, read, self._transformed[1]),
        ).with_features()
        return continued(encoder, parent.manifest.encoder) if parent else encoder

    def parts(self, keys: KeyFormat) -> list[Part]:
        parts = (self._part(keys.encoder, *source, keys.is_recognizable) for source in self.sources.items())
        return [part.with_fitted_funnel() for part in parts]

    def checked(self, encoder: Encoder) -> list[Checked]:
        def check(name: str, source: OpenSource) -> DataFrame:
            return self._part(encoder, name, source).with_findings()

        return [Checked(source, partial(check, name)) for name, source in self.sources.items()]

    def replay(self, encoder: Encoder, split: str, selected: Location | None = None) -> DataFrame:
        """Returns the raw rows that `encoder` put into a held-out split, with their `Preparer.findings`.

        `selected` stands in for `Recipe.selected` while the rows are being encoded.
        """
        name = split if split in self.sources else "input"
        rows = self._part(encoder, name, self.sources[name]).with_fitted_funnel().with_findings()
        rows = rows.where(f"{DESTINATION} = '{split}'")
        if not (selected := Location(self._recipe.selected) if self._recipe and self._recipe.selected else selected):
            return rows
        left = self.spark.read.parquet((selected / split).for_spark_reader)
        return rows.join(sql.select(left, {CONTENT: ROW_HASHES[0]}), CONTENT, "left_semi")

    def _part(self, encoder: Encoder, name: str, source: OpenSource, is_recognizable: bool = False) -> Part:
        """Returns a source's `Part`. A column that is missing or has the wrong type is refused before any task runs."""
        job, rows = self.job, self.rows
        if source is not self.main:
            rows = transforms.for_training(
                self.transforms, source, self.context if name == "input" else self.whole_context
            ).rows
        columns, content = visible(rows.schema.names), content_columns(job, source)
        needed = [(f"label.{key}", getattr(x, key)) for x in job.every_label for key in _LABEL_COLUMNS]
        for key, column in (*needed, *((f"The {name} rows", column) for column in encoder.input_columns)):
            if column:
                find_column(column, columns, key)
        named = {
            "input.keys": job.input.keys,
            "score.per": job.held_out_keys,
            "evaluate": (*job.evaluate.slices, job.group),
        }
        passthrough = dict.fromkeys(find_column(x, columns, key) for key in named for x in named[key] if x)

        clocks = list(self.clocks.values()) if name == "input" else self._own_clocks(rows)
        preparer = Preparer(job, encoder, name, content, list(passthrough), Funnel(encoder.targets), clocks=clocks)
        if is_recognizable:
            preparer = replace(preparer, recognized_by=self._recognizing_columns(encoder, content))
        if name == "input":
            clock = self.clocks.get(job.split.column or "")
            splitter = Splitter.of(job, source, rows, self.starts, self.identity, clock)
            rows = splitter.ready(rows, content, encoder, preparer.outcomes)
            has_periods = is_recognizable or encoder.reads_labels
            preparer = replace(preparer, destination=splitter, splitter=splitter if has_periods else None)
        elif is_recognizable:  # These rows will be learned one day, and then need a period.
            preparer = replace(preparer, splitter=Splitter(Split(), job.seed, {}, None))
        preparer(pa.RecordBatch.from_pylist([], rows.schema))
        return Part(rows, preparer)

    def _own_clocks(self, rows: Rows) -> list[Clock]:
        """Returns the clocks of a held-out split's own source, whose times may lie anywhere."""
        self._find_columns(list(self._bare_clocks), rows, "input.time")
        return list(self._bare_clocks.values())

    def _recognizing_columns(self, encoder: Encoder, content: list[str]) -> list[list[str]]:
        """Returns the columns of each of `ROW_HASHES`. Without keys, the columns that no feature reads stand in."""
        job = self.job
        time = self.sources_of([*filter(None, [job.time_column])])
        keys = self.sources_of([*job.input.keys, *job.split.key])
        read = self.sources_of([*encoder.input_columns, *keys, *time])
        unread = [column for column in content if column not in read]
        return [content, *(named(columns, content) for columns in (read, [*(keys or unread), *time]))]

    @staticmethod
    def _find_columns(columns: Sequence[str], rows: Rows, key: str) -> None:
        for column in columns:
            find_column(column, visible(rows.schema.names), key)
