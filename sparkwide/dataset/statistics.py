"""Sums the labels by value for `encoding = "target"`, and decides which sums each training row may see.

Training rows fall into periods. If the held-out rows come later, there are up to 100, and a row sees those before it.
Otherwise they are 10 folds, and a row sees the other nine, scaled up to ten so that its counts are as large as
those of a row to score. Every row sees the sums of the model that a run continues.

Each file's task sums its rows by value and period. Spark brings each range of a feature's keys to one task, which
keeps the commonest values, and writes their sums twice: in total for the bundle, and by period for the training rows.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from sparkwide.dataset.encoded import SAMPLE_ROWS, StoredFile, sample_of
from sparkwide.dataset.key_columns import PERIOD, SINCE
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.parquet import read_file, write_file
from sparkwide.encodings.continuing import predecessors
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import LabelSums
from sparkwide.encodings.target import TargetStatistics
from sparkwide.encodings.vocabulary import SUMS, folder_of, places_among, read_sums
from sparkwide.errors import JobError
from sparkwide.spark.arrow import map_batches, map_each
from sparkwide.storage.location import Location
from sparkwide.values.lists import lists_of

FOLDS, _MOST_PERIODS = 10, 100
_EARLIER_RUNS = -1  # The sums of earlier runs are filed under this period.
_FILES_A_RANGE = 8
_DAY, _MOST_DAYS = 86_400, 3650
_RECENT = (3e8, 4e9)  # These are seconds since 1970, and span the years 1979 to 2096.
_MOST_HALF_LIVES = 900  # After more half-lives than this, a weight would leave the range of float64.
_SHUFFLED_SUMS = pa.schema(
    {"feature": "string", "range": "int32", "file": "int32", "last": "double", "entries": "binary"}
)
_REPORTS = pa.schema({"feature": "string", "range": "int32", "last": "double", "sums": pa.list_(pa.float64())})


@dataclass(frozen=True)
class Statistics:
    encoder: Encoder
    files: Sequence[StoredFile]
    """The training rows' files of keys."""
    root: Location
    scratch: Location
    parent: Parent | None
    by_time: bool
    counts_seconds: bool
    """Whether the split's column holds times, which are counted in seconds. Otherwise it holds plain numbers."""
    row_weights: Sequence[float]
    """For each label, the factor that scales its weights so that they count rows of the source."""
    negatives_kept: float
    holds_only_new_rows: bool
    """Whether the rows that the parent's sums hold have been left out."""

    def fit(self, spark: SparkSession) -> dict[str, LabelSums]:
        """Writes each feature's sums by value, and returns its sums over all rows by stored name."""
        first = self._starts[0]  # This caches the starts before the tasks get their copies of this object.
        for feature in self._features.values():
            if self.by_time and first < (feature.until or first) and not self.holds_only_new_rows:
                raise JobError(
                    f"The statistics of {feature.name!r} in train.init_from reach beyond this run's first row, "
                    "which so would see its own label or later ones. Read only newer rows, or start cold."
                )
        partial_sums = map_each(spark, list(enumerate(self.files)), self._sum_file, _SHUFFLED_SUMS)
        tasks = min(len(self._features) * self._ranges, max(len(self.files), 2))
        ranges = partial_sums.repartition(tasks, "feature", "range").sortWithinPartitions("feature", "range", "file")
        reports = defaultdict(list)
        for report in sorted(map_batches(ranges, self._sum_ranges, _SHUFFLED_SUMS.names, _REPORTS).collect()):
            reports[report["feature"]].append(report)
        for stored, own in reports.items():
            self._refuse_short_half_life(self._features[stored], max(x["last"] for x in own))
        targets = self.encoder.targets
        widths = np.cumsum([1 + target.averaged(np.empty(0)).shape[1] for target in targets])[:-1]
        return {
            stored: LabelSums(
                list(
                    zip((t.LINK for t in targets), np.split(np.sum([x["sums"] for x in own], 0), widths), strict=True)
                ),
                max(x["last"] for x in own) if self.by_time else None,
            )
            for stored, own in reports.items()
        }

    def of_training_rows(self, fitted: Encoder, rows: pa.RecordBatch) -> dict[str, pa.Array]:
        """Returns the stored columns of the statistics for some training rows."""
        features = (f for f in fitted.features if isinstance(f, TargetStatistics))
        return {f.stored: f.of_sums(self._visible_sums(self._features[f.stored], rows)) for f in features}

    def _visible_sums(self, feature: TargetStatistics, rows: pa.RecordBatch) -> np.ndarray:
        """Returns, for each training row, the sums of its value that it may see."""
        folder = self.scratch / feature.stored
        entries = pq.read_table(folder.path, filesystem=folder.filesystem, partitioning=None)
        keys, sums = read_sums(entries)
        known, places = np.unique(keys, return_inverse=True)
        at, result = places_among(known, rows[feature.stored].to_numpy()), np.zeros((len(rows), sums.shape[1]))
        state = np.zeros((len(known) + 1, sums.shape[1]))
        if not self.by_time:
            is_own = np.append(entries["period"].to_numpy() != _EARLIER_RUNS, False)
            sums = sums * np.where(is_own, FOLDS / (FOLDS - 1), 1)[:, None]
            np.add.at(state, places, sums[:-1])
        periods = zip(self._by_period(entries["period"].to_numpy()), self._by_period(self._periods(rows)), strict=True)
        for (own, chosen), (start, end) in zip(periods, pairwise([self._starts[0], *self._ends]), strict=True):
            if self.by_time:
                result[chosen] = state[at[chosen]]
                if feature.half_life:
                    state *= self._decay(feature, end - start)
                state[places[own]] += sums[own]
            else:
                whole = state[places[own]]
                state[places[own]] -= sums[own]
                result[chosen] = state[at[chosen]]
                state[places[own]] = whole
        # The parent's sums hold the future of a row that came late, and the old label of a row that is corrected.
        if self.by_time and feature.until is not None:
            result[rows[PERIOD].to_numpy() < feature.until] = 0
        if SINCE in rows.schema.names:
            result[~np.isnan(rows[SINCE].to_numpy())] = 0
        return result

    @cached_property
    def _features(self) -> dict[str, TargetStatistics]:
        return {f.stored: f for f in self.encoder.features if isinstance(f, TargetStatistics)}

    @property
    def _ranges(self) -> int:
        return -(-len(self.files) // _FILES_A_RANGE)

    @cached_property
    def _starts(self) -> np.ndarray:
        """The start of each period. The first period also holds any rows that are earlier still."""
        if not self.by_time:
            return np.arange(FOLDS) / FOLDS
        moments = sample_of(self.files, [PERIOD], SAMPLE_ROWS)[PERIOD].to_numpy()
        if len(distinct := np.unique(moments)) <= _MOST_PERIODS:
            return distinct
        return np.unique(np.quantile(moments, np.arange(_MOST_PERIODS) / _MOST_PERIODS, method="lower"))

    def _periods(self, rows: pa.RecordBatch) -> np.ndarray:
        return np.maximum(self._starts.searchsorted(rows[PERIOD].to_numpy(), "right") - 1, 0)

    def _by_period(self, periods: np.ndarray) -> list[np.ndarray]:
        order = np.argsort(periods.astype(np.int8), kind="stable")
        return np.split(order, periods[order].searchsorted(np.arange(len(self._starts))))

    @property
    def _ends(self) -> np.ndarray:
        """The time to which each period's sums are decayed. The first entry is for the sums of earlier runs."""
        return np.append(self._starts, self._starts[-1])

    def _decay(self, feature: TargetStatistics, age: np.ndarray) -> np.ndarray:
        return 0.5 ** (np.maximum(age, 0) / self._half_life(feature))

    def _half_life(self, feature: TargetStatistics) -> float:
        """Returns the half-life in the unit of the split's column.

        If that column holds seconds, milliseconds or finer units since 1970, a small half-life is read as days.
        """
        if not (feature.half_life and self.by_time):
            return np.inf
        if self.counts_seconds:
            return feature.half_life * _DAY
        first, last = self._starts[[0, -1]]
        would_forget_all = feature.half_life <= _MOST_DAYS and last - first > _MOST_HALF_LIVES * feature.half_life
        second = next((unit for unit in (1, 1e3, 1e6, 1e9) if _RECENT[0] <= last / unit < _RECENT[1]), None)
        return feature.half_life * (second * _DAY if second and would_forget_all else 1)

    def _refuse_short_half_life(self, feature: TargetStatistics, last: float) -> None:
        if last - self._starts[-1] > _MOST_HALF_LIVES * self._half_life(feature):
            raise JobError(
                f"The half_life of {feature.name!r} is so short beside the times in split.column that all rows would "
                "be forgotten. Raise it: it counts days, or the units of a column of plain numbers."
            )

    def _range_of(self, keys: np.ndarray) -> np.ndarray:
        return ((keys >> 32) + 2**31) * self._ranges >> 32

    def _terms(self, rows: pa.RecordBatch) -> np.ndarray:
        """Returns what each row adds to the sums of its value."""
        terms = []
        for target, scale in zip(self.encoder.targets, self.row_weights, strict=True):
            labels = target.encode(rows[target.stored]).to_numpy().astype(np.float64)
            weights = rows[target.stored_weight].to_numpy() * scale / np.where(labels == 0, self.negatives_kept, 1)
            exposure = rows[self.encoder.by_name[target.exposure].stored].to_numpy() if target.exposure else 1
            terms += [(weights * exposure)[:, None], weights[:, None] * target.averaged(labels)]
        return np.hstack(terms)

    def _sum_file(self, numbered: tuple[int, StoredFile]) -> Iterator[pa.RecordBatch]:
        number, file = numbered
        for rows in read_file(file.location):
            terms, periods = self._terms(rows), self._periods(rows)
            moments = rows[PERIOD].to_numpy() if self.by_time else np.zeros(len(rows))
            for stored, feature in self._features.items():
                # The last period's end is not known yet, so its rows are weighted relative to its start.
                ages = self._ends[periods + 1] - moments
                weights = 0.5 ** np.maximum(ages / self._half_life(feature), -_MOST_HALF_LIVES)
                entries = _summed(np.column_stack([rows[stored].to_numpy(), periods]), terms * np.c_[weights])
                cuts = self._range_of(entries["place"][:, 0]).searchsorted(np.arange(1, self._ranges))
                for part, own in enumerate(np.split(entries, cuts)):
                    yield pa.record_batch(
                        [[stored], [part], [number], [moments.max()], [own.tobytes()]], _SHUFFLED_SUMS
                    )

    def _sum_ranges(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        partial_sums = (partial_sum for batch in batches for partial_sum in batch.to_pylist())
        width = self._terms(sample_of(self.files[:1], None, 1)).shape[1]
        for (stored, part), arrived in groupby(
            partial_sums, lambda partial_sum: (partial_sum["feature"], partial_sum["range"])
        ):
            feature, own = self._features[stored], list(arrived)
            entries = np.concatenate([np.frombuffer(partial_sum["entries"], _entry(width)) for partial_sum in own])
            last = max(partial_sum["last"] for partial_sum in own)
            sums = self._write(feature, part, np.concatenate([entries, *self._earlier(feature, part)]), last)
            yield pa.record_batch([[stored], [part], [max(last, feature.until or last)], [sums]], _REPORTS)

    def _earlier(self, feature: TargetStatistics, part: int) -> Iterator[np.ndarray]:
        decay = self._decay(feature, self._starts[0] - (feature.until or 0))
        before = predecessors(self.encoder, self.parent.manifest.encoder).get(feature.name) if self.parent else None
        for file in folder_of(self.parent.root, before.stored).files() if self.parent and before else ():
            for batch in read_file(file.location):
                keys, sums = read_sums(pa.table(batch))
                own = np.flatnonzero(self._range_of(keys) == part)
                yield _summed(np.column_stack([keys[own], np.full(len(own), _EARLIER_RUNS)]), sums[own] * decay)

    def _write(self, feature: TargetStatistics, part: int, entries: np.ndarray, last: float) -> np.ndarray:
        """Writes the sums of the commonest values in one range of keys, and returns the sums over all its values."""
        entries = _summed(entries["place"], entries["sums"])
        keys, periods = entries["place"].T
        decay = self._decay(feature, last - self._ends[periods + 1])
        totals = _summed(np.column_stack([keys, 0 * keys]), entries["sums"] * decay[:, None])
        # Values that this run lacks go first. Otherwise no new value could ever outweigh those of a full table.
        is_absent = ~np.isin(totals["place"][:, 0], keys[periods != _EARLIER_RUNS])
        kept = np.sort(np.lexsort([-totals["sums"][:, 0], is_absent])[: -(-feature.max_size // self._ranges)])
        entries = entries[places_among(totals["place"][kept, 0], keys) < len(kept)]
        for folder, written in (
            (folder_of(self.root, feature.stored), totals[kept]),
            (self.scratch / feature.stored, entries),
        ):
            sums = lists_of(np.full(len(written), written["sums"].shape[1]), pa.array(written["sums"].ravel()))
            batch = pa.record_batch([written["place"][:, 0], sums], SUMS)
            batch = batch.append_column("period", pa.array(written["place"][:, 1])) if written is entries else batch
            write_file(folder / f"part-{part:05d}.parquet", filter(len, [batch]))
        return totals["sums"].sum(axis=0)


def _entry(width: int) -> np.dtype:
    return np.dtype([("place", np.int64, 2), ("sums", np.float64, width)])


def _summed(places: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Sums `terms` for each distinct (key, period) pair in `places`, and returns the entries sorted by that pair."""
    order = np.lexsort(places.T[::-1])
    starts = np.flatnonzero(np.diff(places[order], axis=0, prepend=places[order[:1]] - 1).any(axis=1))
    entries = np.empty(len(starts), _entry(terms.shape[1]))
    entries["place"], entries["sums"] = places[order[starts]], np.add.reduceat(terms[order], starts)
    return entries
