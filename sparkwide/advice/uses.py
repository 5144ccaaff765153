"""Decides how each column is used: as a feature with certain encodings, as a key, or not at all."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.advice.amounts import Amounts
from sparkwide.advice.clocks import Clock, clocks_of
from sparkwide.advice.evidence import Evidence
from sparkwide.advice.lists import separator_of
from sparkwide.advice.outcomes import likely_outcomes
from sparkwide.advice.sample import LONGEST_BAG, VECTOR_MARK, Column, Sample, shown
from sparkwide.encodings.bucketize import DEFAULT_BUCKETS
from sparkwide.encodings.registry import ENCODINGS
from sparkwide.values import lists
from sparkwide.values.variants import variants_among

Encoding = dict[str, Any]
"""The keys of a `[[features]]` block, except for its columns."""

NUMERIC: Encoding = {"encoding": "numeric"}
BUCKETIZE: Encoding = {"encoding": "bucketize", "buckets": DEFAULT_BUCKETS}
ONEHOT: Encoding = {"encoding": "onehot"}
COMMON_ONEHOT: Encoding = {"encoding": "onehot", "min_count": 5}
HASH: Encoding = {"encoding": "hash"}
VECTOR: Encoding = {"encoding": "vector"}

FEW_VALUES, _MANY_VALUES = 32, 10_000
_FEWEST_ROWS = 30  # With fewer rows, it is no surprise that values do not recur.
_RISING = 0.98
_LARGEST_ID = 10_000_000
_LONGEST_SHORT_YEARS = 90 * 365 * 86_400  # A span of more seconds than this has wrapped around from 2049 to 1950.
_GIVES_AWAY, _SUSPECT = 0.98, 0.9
_STILL_KNOWN = 0.1  # A category is left out if training has seen the value of a smaller fraction of test rows.
_CODE_NAME = re.compile(r"(?i:(^|[\W_])(key|sku|zip|plz|nr\.?)|id|code|nummer)$")
_NO_CODE_NAME = re.compile(r"(pa|val|gr|liqu|sol|ac|hum|rap|flu|hybr|lip|cov)id$|(^|[\W_]|max|min|avg)[abkm]id$")
_INDEX_NAME = re.compile(r"__index_level_\d+__|Unnamed: \d+(\.\d+)?|c\d+")
# For each format, this lists its id columns, each with its column of weights and the part of the model that it is for.
_SPARSE_COLUMNS: dict[str, dict[str, tuple[str, Encoding]]] = {
    "libsvm": {"ids": ("values", {})},
    "tfrecord": {"ids": ("values", {})},
    "paddle": {"deep_ids": ("", {"use": "deep"}), "wide_ids": ("wide_values", {"use": "wide"})},
}


@dataclass(frozen=True)
class Use:
    """How one column is used in the proposed job, and the reason."""

    reason: str
    encodings: tuple[Encoding, ...] = ()
    """The column's encodings. A column that has none is left out."""
    is_key: bool = False
    clock: Clock | None = None
    warning: str | None = None
    """A warning, worded to follow the column's name in a sentence."""
    strays: dict[str, int] = field(default_factory=dict)
    """The values that the column's encodings cannot read, with their counts in the sample."""

    @property
    def is_hashed(self) -> bool:
        """Whether the column is hashed. Its values are then private, so no job file or message may quote them."""
        return any(encoding["encoding"] == "hash" for encoding in self.encodings)


def judge_columns(sample: Sample, columns: list[Column], evidence: Evidence) -> dict[str, Use]:
    sparse = _sparse_uses(sample)
    weights = {encoding.get("values") for use in sparse.values() for encoding in use.encodings}
    given = sparse | {c.name: _index(c) for c in columns if _is_index(sample, c)}
    uses = {c.name: given.get(c.name) or _use_of(c, evidence) for c in columns if c.name not in weights}
    singles = [c for c in columns if not c.is_nested and (uses[c.name].encodings or uses[c.name].clock)]
    for column in singles:
        if (dependence := evidence.dependence(column)) >= _GIVES_AWAY:
            uses[column.name] = _leak("this column alone determines the label")
        elif dependence >= _SUSPECT:
            warning = "almost determines the label. Remove it unless its value is known before the label is"
            uses[column.name] = replace(uses[column.name], warning=uses[column.name].warning or warning)
    for name, sign in likely_outcomes([c for c in singles if uses[c.name].encodings], evidence.outcome).items():
        uses[name] = Use(f"probably another outcome of the same event: {sign}")
    return uses | {name: _leak(f"the label is {formula}") for name, formula in evidence.sums(singles).items()}


def attribute_use(sample: Sample, column: Column) -> Use:
    """Returns the use of a column that describes items, which has no label to be judged by."""
    if _is_index(sample, column):
        return _index(column)
    use = _use_of(column, None)
    if use.clock or use.strays:
        return Use("times" if use.clock else "numbers with other text among them")
    return replace(
        use, encodings=(BUCKETIZE,) if BUCKETIZE in use.encodings else tuple(map(_every_value, use.encodings))
    )


def _every_value(encoding: Encoding) -> Encoding:
    return {key: value for key, value in encoding.items() if key not in ("min_count", "pooling")}


def as_amounts(use: Use, amounts: Amounts) -> Use:
    """Adapts a column's use to read its amounts. `use` was chosen from their plain numbers, if they have any."""
    if amounts.numbers is None:
        is_category = use.encodings == (ONEHOT,)
        return replace(use if is_category else Use("amounts in several units"), warning=amounts.warning)
    reading = (x | amounts.settings if ENCODINGS[x["encoding"]].READS_NUMBERS else x for x in use.encodings)
    return replace(use, encodings=tuple(reading), warning=use.warning or amounts.warning)


def outdated(columns: list[Column], uses: dict[str, Use], clock: Clock, held_out: dict[str, float]) -> dict[str, Use]:
    """Returns uses that leave out the categories whose values in the test period are mostly new to training.

    An example is the month, in one year of data that is split by time. Only columns with few values are checked, since
    a sample shows all of their values.
    """
    train_end, test_start = np.quantile(clock.seconds, [1 - held_out["valid"] - held_out["test"], 1 - held_out["test"]])
    found = {}
    for column in (c for c in columns if c.name in uses and uses[c.name].encodings == (ONEHOT,)):
        trained, tested = (
            column.texts.filter(rows) for rows in (clock.seconds < train_end, clock.seconds >= test_start)
        )
        if pc.mean(pc.is_in(tested, trained.unique())).as_py() < _STILL_KNOWN:
            found[column.name] = Use("changes over time: the newest rows have values that training would never see")
    return found


def _is_index(sample: Sample, column: Column) -> bool:
    """Returns whether the column is the unnamed index of a saved table. A named index counts as an ordinary column."""
    if column.name in ("index", "level_0"):  # pandas gives these names in reset_index().
        return column.is_whole and len(column.counts) == column.present
    is_saved = column.name in sample.index_columns or not column.name.startswith("c")
    return is_saved and bool(_INDEX_NAME.fullmatch(column.name))


def _index(column: Column) -> Use:
    return Use("the index of a saved table, which only gives a row's position", is_key=not column.recurrence)


def _leak(how: str) -> Use:
    return Use(f"gives the label away: {how}", warning=f"gives the label away, and is left out: {how}")


def _use_of(column: Column, evidence: Evidence | None) -> Use:
    if column.is_nested:
        return _array(column.name, column.values, {})
    if column.is_constant:
        return Use(f"constant: always {column.examples()}" if column.present else "always missing")
    is_named_as_code = bool(_CODE_NAME.search(column.name)) and not _NO_CODE_NAME.search(column.name.lower())
    if not (is_named_as_code and column.is_whole) and (clocks := clocks_of(column)):
        return _time(column, clocks)
    is_unique = column.present >= _FEWEST_ROWS and column.recurrence < 0.02
    is_code = column.is_written_as_code or (is_named_as_code and column.is_whole)
    if column.numbers is not None and not is_code and not (is_unique and _counts_rows(column, column.numbers)):
        return _number(column, column.numbers, evidence)
    if separator := separator_of(column):
        return _array(column.name, lists.split(column.texts, separator, bracketed=True), {"separator": separator})
    if pc.mean(pc.count_substring(column.texts, " ")).as_py() >= 3 and len(column.counts) > column.present / 2:
        return _free_text(column, evidence)
    if is_unique and column.is_complete:
        return Use("a row id: no value recurs", is_key=True)
    return _spelled(column, Use(_values_of(column), (_category(column),)))


def _values_of(column: Column) -> str:
    """Describes a column's values, with examples only if it has few.

    A column with many values may identify people, and may be hashed now or later, so its values are never quoted.
    """
    return f"{len(column.counts):,} values" + f", such as {column.examples()}" * (len(column.counts) <= FEW_VALUES)


def _spelled(column: Column, use: Use) -> Use:
    """Adds a warning if a value has several spellings, and sets `normalize` if the values are words."""
    if not (found := variants_among(column.values.unique())):
        return use
    is_few = len(column.counts) <= FEW_VALUES
    both = "both " + " and ".join(map(shown, found.example)) if is_few else "several spellings of a value"
    if not found.are_words:
        return replace(use, warning=f"has {both}, which count as different values. To merge them, set normalize = true")
    warning = f"has {both}, which count as one value. To keep them apart, remove normalize = true"
    return replace(use, encodings=(use.encodings[0] | {"normalize": True},), warning=warning)


def _counts_rows(column: Column, numbers: np.ndarray) -> bool:
    """Returns whether unique numbers number the rows, by leaving almost no gaps or by rising from row to row."""
    has_no_gaps = np.nanmax(numbers) - np.nanmin(numbers) < 2 * column.rows
    return column.is_whole and bool(has_no_gaps or np.mean(np.diff(numbers) > 0) >= _RISING)


def _category(column: Column) -> Encoding:
    """Returns the encoding for a categorical column, by its number of values.

    With a `min_count`, rare values share the unknown id, which trains that id for the new values that scoring will
    bring.
    """
    if len(column.counts) <= FEW_VALUES:
        return ONEHOT
    return COMMON_ONEHOT if len(column.counts) <= _MANY_VALUES else HASH


def _number(column: Column, numbers: np.ndarray, evidence: Evidence | None) -> Use:
    if column.is_whole and len(column.counts) <= FEW_VALUES:
        return Use(f"{len(column.counts)} whole numbers, such as {column.examples()}", (ONEHOT,))
    exact = (_category(column),) if column.is_whole and evidence and evidence.values_matter(numbers) else ()
    reason = "whole numbers" if HASH in exact else f"from {np.nanmin(numbers):g} to {np.nanmax(numbers):g}"
    return Use(
        reason + "; its exact values matter too" * bool(exact), (NUMERIC, BUCKETIZE, *exact), strays=column.strays
    )


def _time(column: Column, clocks: list[Clock]) -> Use:
    clock, *other_readings = clocks
    if other_readings:
        choices = " or ".join(f'"{each.settings["time_format"]}"' for each in clocks)
        return Use(
            f'times whose layout is unclear. To use them, add encoding = "time" with time_format = {choices}',
            warning=f"is left out, since {column.examples(1)} may have the day or the month first",
        )
    if "%y" in clock.settings.get("time_format", "") and np.ptp(clock.known) > _LONGEST_SHORT_YEARS:
        warning = "is left out, since its years have two digits and do not all lie between 1950 and 2049"
        return Use("times whose century is unclear. To use them, write their years in four digits", warning=warning)
    if not clock.parts:
        return Use(f"{clock.period}: too short a period to learn from", clock=clock)
    strays = Counter(pc.filter(column.texts, np.isnan(clock.seconds)).drop_null().to_pylist())
    encoding = {"encoding": "time", "parts": clock.parts, **clock.settings}
    return Use(clock.period, (encoding,), clock=clock, strays=strays)


def _free_text(column: Column, evidence: Evidence | None) -> Use:
    if evidence and not evidence.words_matter(column):
        return Use("free text in which no word helps to predict the label")
    words = HASH | {"separator": " ", "max_length": LONGEST_BAG, "pooling": "mean"}
    return Use("free text, as a bag of words", (words,))


def _array(name: str, values: pa.Array, settings: Encoding) -> Use:
    if pa.types.is_struct(values.type) and VECTOR_MARK in values.type.names:
        return Use("MLlib vectors", (VECTOR,))
    if not pa.types.is_list(values.type):
        return Use("nested, which no encoding takes. Extract its fields with [derive]")
    items = Column(name, values.flatten(), len(values))
    if not items.present:
        return Use("always empty")
    if items.numbers is not None and not items.is_whole:
        if len(lengths := set(lists.lengths_of(values).tolist()) - {0}) == 1:
            length = lengths.pop()
            return Use(f"vectors of {length}{' or more' * (length == LONGEST_BAG)} numbers", (VECTOR | settings,))
        return Use("lists of fractions, which can only be the `values` of another list")
    cut = {"max_length": LONGEST_BAG} if pc.max(pc.list_value_length(values)).as_py() >= LONGEST_BAG else {}
    reason = f"lists whose items have {_values_of(items)}"
    return _spelled(items, Use(reason, (_category(items) | settings | cut | {"pooling": "mean"},)))


def _sparse_uses(sample: Sample) -> dict[str, Use]:
    uses, names = {}, sample.table.column_names
    for name, (weights, part) in _SPARSE_COLUMNS.get(sample.format or "", {}).items():
        if name in names and pa.types.is_integer(pc.list_flatten(sample.table[name]).type):
            largest = pc.max(pc.list_flatten(sample.table[name])).as_py() or 0
            # Ids that are hashes already would need a table that is nearly all empty.
            encoding = {"encoding": "ids"} if largest <= _LARGEST_ID else HASH
            weighted = {"values": weights} if weights in names else {}
            uses[name] = Use("sparse ids" + f", up to {largest:,}" * (encoding != HASH), (encoding | weighted | part,))
    return uses
