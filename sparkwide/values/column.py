"""Reads the columns of a batch in whichever way is asked for: as categories, numbers, times or bags."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.errors import DataError
from sparkwide.values import lists, mixing, text, times
from sparkwide.values.checks import Checks
from sparkwide.values.numbers import parse_numbers, parse_whole_numbers, without_missing_marks
from sparkwide.values.spelling import Spelling
from sparkwide.values.types import is_number, plain

MLLIB_FIELDS = {"type", "size", "indices", "values"}
_LONGEST_VECTOR = 10_000
_PLAIN = Spelling()
HASHED = pa.struct({"_sparkwide_hash": pa.int64()})
"""The type of a value of which only the hash is left. It can still serve as a category or a key."""


def as_hashed(keys: pa.Array) -> pa.Array:
    return pa.StructArray.from_arrays([keys], fields=list(HASHED), mask=keys.is_null())


def is_hashed(kind: pa.DataType) -> bool:
    """Returns whether values of this type, or the items of such lists, are HASHED."""
    kind = kind.value_type if pa.types.is_list(kind) else kind
    return bool(pa.types.is_struct(kind) and kind.names == HASHED.names)


def is_mllib_vector(kind: pa.DataType) -> bool:
    return pa.types.is_struct(kind) and set(kind.names) == MLLIB_FIELDS


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a batch. A value that cannot be read as asked is flagged in `checks`, and comes back as null.

    Text is dictionary-encoded once, so that each distinct value is parsed or hashed once.
    """

    name: str
    values: pa.Array
    checks: Checks
    spelling: Spelling = _PLAIN
    rows: np.ndarray | None = None
    """The batch row of each value, if the values are the items of bags or come from only some of the rows."""

    def holding(self, values: pa.Array) -> "Column":
        return replace(self, values=values)

    def literal_texts(self) -> pa.Array:
        """Returns the values as they are written, whatever their spelling was in training."""
        return self._by_row(text.literal_texts(self._written))

    def flag(self, wrong: pa.Array | np.ndarray, rule: str, shown: pa.Array | None = None) -> None:
        """Records a problem for each row where `wrong` is true.

        In the message, `rule` follows the column's name, as "which must hold numbers" does. If `shown` is given, the
        message quotes it instead of the values.
        """
        mask = wrong if isinstance(wrong, np.ndarray) else wrong.fill_null(False).to_numpy(zero_copy_only=False)
        if len(places := np.flatnonzero(mask)):
            values = (self.values if shown is None else shown).take(places)
            rows = places if self.rows is None else self.rows[places]
            self.checks.flag(rows, values, self.name, rule, private=self.spelling.is_private and shown is None)

    def texts(self, *, normalize: bool = False) -> pa.Array:
        """Returns each value's canonical text. With `normalize`, letter case, spaces and Unicode forms are unified."""
        if is_hashed(self.values.type):
            return self.keys().cast(pa.string())
        return self._by_row(self._normalized if normalize else self._texts)

    def distinct(self) -> pa.Array:
        return self._distinct.dictionary

    def keys(self, *, normalize: bool = False) -> pa.Array:
        """Returns the hash of each of the `texts`."""
        if pa.types.is_struct(self.values.type) and is_hashed(self.values.type):
            return self.values.flatten()[0]
        return self._by_row(text.hashes(self._normalized)) if normalize else self._keys

    def label_texts(self) -> pa.Array:
        """Returns the labels as text, and flags a row that has no label.

        These texts come back to the user as class names, so they are literal, and true stays true.
        """
        texts = self._by_row(pc.utf8_trim(text.literal_texts(self._written), " "))
        self.flag(pc.equal(texts, "").fill_null(True), "the label")
        return texts

    def numbers(self, symbols: Sequence[str] = (), decimal: str | None = None) -> pa.Array:
        """Returns the values as doubles, with null for NaN."""
        kind = self.values.type
        if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
            return self.values.cast(pa.float64(), safe=False)
        if pa.types.is_floating(kind):
            return pc.if_else(pc.is_nan(self.values), None, self.values.cast(pa.float64()))
        texts = self._written if pa.types.is_string(kind) else self.spelling.plain_texts(self._written)
        decimal = decimal or self.spelling.decimal
        return self._parsed(texts, lambda texts: parse_numbers(texts, symbols, decimal), "which must hold numbers")

    def whole_numbers(self) -> pa.Array:
        if pa.types.is_integer(self.values.type):
            return self.values.cast(pa.int64())
        return self._parsed(self._texts, parse_whole_numbers, "which must hold whole numbers")

    def times(self, time_format: str | None = None, unit: str | None = None, zone: str = "UTC") -> pa.Array:
        """Returns the values as wall-clock times in `zone`."""
        kind = self.values.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return times.in_zone(self.values, zone) if getattr(kind, "tz", None) else self.values.cast(times.WALL_CLOCK)
        if unit:
            found = times.counted_times(counts := self.numbers(), unit, zone)
            self.flag(pc.and_(counts.is_valid(), found.is_null()), f"which must hold times, counted in {unit!r}")
            return found
        layout = time_format or "ISO 8601; for another form set time_format or unit"
        written = self._written.cast(pa.string()) if pa.types.is_binary(kind) else self._written
        return self._parsed(
            # A number may have lost a leading zero, which `_texts` restores.
            self._texts if is_number(kind) else text.literal_texts(written),
            lambda texts: times.parse_times(pc.utf8_trim_whitespace(texts), time_format, zone),
            f"which must hold times ({layout})",
        )

    def moments(self, *, numeric: bool, time_format: str | None = None) -> pa.Array:
        """Returns doubles that order rows in time, which are the column's numbers or its seconds since 1970 in UTC."""
        found = self.numbers() if numeric and not time_format else times.seconds_since_1970(self.times(time_format))
        if found.null_count:
            self.flag(found.is_null(), "which must say when the row happened")
        return found

    def bags(self, separator: str | None = None) -> pa.Array:
        """Returns a list for each row. Text is split at `separator`."""
        if pa.types.is_list(self.values.type):
            return self.values
        if separator is None and not pa.types.is_null(self.values.type):
            raise DataError(
                f"Column {self.name!r} must hold lists, but is {self.values.type}. For text, set separator."
            )
        texts = self._written if pa.types.is_string(self.values.type) else self._texts
        return self._by_row(lists.split(texts, separator or ",", bracketed=not self.spelling.is_literal))

    def vectors(self, separator: str) -> pa.Array:
        """Returns a list for each row, as `bags` does, and also accepts MLlib's dense and sparse vectors."""
        if not is_mllib_vector(self.values.type):
            return self.bags(separator)
        sizes, indices, values = (pc.struct_field(self.values, name) for name in ("size", "indices", "values"))
        given = lists.lengths_of(values)
        lengths = np.where(is_sparse := sizes.is_valid().to_numpy(zero_copy_only=False), sizes.fill_null(0), given)
        if lengths.max(initial=0) > _LONGEST_VECTOR:
            raise DataError(f"Column {self.name!r} holds vectors of {lengths.max():,}. Only sparkwide.ml takes those.")
        places = np.arange(given.sum()) - np.repeat(np.cumsum(given) - given, given)
        places[np.repeat(is_sparse, given)] = indices.flatten()
        numbers = np.zeros(lengths.sum())
        numbers[places + np.repeat(np.cumsum(lengths) - lengths, given)] = values.flatten()
        return lists.lists_of(lengths, pa.array(numbers))

    def is_missing(self, *, marks: bool) -> np.ndarray:
        """Returns a mask of the values that are null, NaN or blank. With `marks`, text such as NA is missing too."""
        if not pa.types.is_string(self.values.type):
            return self.values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        texts = pc.utf8_trim(without_missing_marks(self.values) if marks else self.values, " ")
        return pc.equal(texts, "").fill_null(True).to_numpy(zero_copy_only=False)

    def only(self, rows: np.ndarray) -> "Column":
        """Returns a column of the values in these rows. Its problems are still flagged on the batch's rows."""
        return replace(self, values=self.values.take(rows), rows=rows)

    def items(self, bags: pa.Array) -> "Column":
        """Returns a column of the items of all the bags. A bad item is flagged on the row of its bag."""
        return replace(self, values=bags.flatten(), rows=np.repeat(np.arange(len(bags)), lists.lengths_of(bags)))

    def digest(self) -> np.ndarray:
        """Returns a uint64 fingerprint of each value as it is written, whatever its type."""
        return self._digest

    @cached_property
    def _digest(self) -> np.ndarray:
        values, kind = self.values, self.values.type
        if pa.types.is_map(kind):
            values = values.cast(kind := pa.list_(pa.struct([kind.key_field, kind.item_field])))
        if pa.types.is_list(kind):
            bits = pa.array(mixing.summed(self.holding(plain(values.flatten())).digest(), lists.lengths_of(values)))
        elif pa.types.is_struct(kind):
            bits = pa.array(mixing.mixed((self.holding(plain(x)).digest() for x in values.flatten()), len(values)))
        elif pa.types.is_floating(kind):
            bits = self.numbers()
        elif pa.types.is_primitive(kind) and not pa.types.is_null(kind):
            bits = (values.view(pa.int32()) if pa.types.is_date(kind) else values).cast(pa.int64())
        else:
            bits = self._by_row(self._hashes)
        bits = bits.view(pa.uint64())
        return (bits.fill_null(mixing.MISSING) if bits.null_count else bits).to_numpy()

    @cached_property
    def _distinct(self) -> pa.DictionaryArray:
        kind = self.values.type
        if is_mllib_vector(kind):
            raise DataError(f'Column {self.name!r} holds MLlib vectors. Set encoding = "vector", or use sparkwide.ml.')
        if pa.types.is_nested(kind):
            raise DataError(f"Column {self.name!r} must hold single values here, but is {kind}.")
        return (self.values.cast(pa.string()) if pa.types.is_null(kind) else self.values).dictionary_encode()

    @cached_property
    def _written(self) -> pa.Array:
        """Returns the distinct values as they are written. Integers become text."""
        values = self._distinct.dictionary
        return values.cast(pa.string()) if pa.types.is_integer(values.type) else values

    @cached_property
    def _texts(self) -> pa.Array:
        given = self._distinct.dictionary if self.spelling.formats else self._written
        return self.spelling.texts(given, self.name)

    @cached_property
    def _keys(self) -> pa.Array:
        return self._by_row(self._hashes if self._texts is self._written else text.hashes(self._texts))

    @cached_property
    def parsed(self) -> dict[object, np.ndarray]:
        """Readings of the values that several callers share, each under the settings that made it."""
        return {}

    @cached_property
    def _normalized(self) -> pa.Array:
        return self.spelling.plain_texts(text.normalized(self._texts))

    @cached_property
    def _hashes(self) -> pa.Array:
        written = self._written
        return text.hashes(written if pa.types.is_binary(written.type) else written.cast(pa.string()))

    def _parsed(self, texts: pa.Array, parse: Callable[[pa.Array], pa.Array], rule: str) -> pa.Array:
        parsed = parse(texts)
        if parsed.null_count:
            self.flag(self._by_row(pc.and_(parsed.is_null(), without_missing_marks(texts).is_valid())), rule)
        return self._by_row(parsed)

    def _by_row(self, distinct: pa.Array) -> pa.Array:
        """Returns each row's entry, given one for each distinct value."""
        indices = self._distinct.indices
        if distinct.null_count or not len(distinct) or distinct.type not in (pa.int64(), pa.float64()):
            return distinct.take(indices)
        # Arrow would test each row for null, whereas the result can share the nulls of the indices.
        nulls, places = indices.buffers()
        values = distinct.to_numpy().take(np.frombuffer(places, np.int32, len(indices)), mode="clip")
        return pa.Array.from_buffers(distinct.type, len(indices), [nulls, pa.py_buffer(values)], indices.null_count)


@dataclass
class Columns:
    """A batch's columns, found by name in any letter case."""

    arrays: Mapping[str, pa.Array]
    checks: Checks
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    """Each column's spelling, keyed by its name in lower case."""
    fitting: bool = False
    """Whether these rows are being encoded for training, so that what is fitted to them may still grow."""
    _read: dict[str, Column] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Column:
        if name not in self._read:
            if (spelled := self.spelled(name)) not in self._read:
                self[spelled] = self.arrays[spelled]
            self._read[name] = self._read[spelled]
        return self._read[name]

    def spelled(self, name: str) -> str:
        """Returns the column's name in the letter case that `arrays` uses."""
        return name if name in self.arrays else next(x for x in self.arrays if x.lower() == name.lower())

    def __setitem__(self, name: str, values: pa.Array) -> None:
        spelling = self.spellings.get(name.lower(), _PLAIN)
        # A column with nothing in it has whatever type its library chose, such as pandas' float for a lone NaN.
        is_empty = 0 < values.null_count == len(values) and not is_hashed(values.type)
        values = pa.nulls(len(values)) if is_empty else plain(values)
        values = spelling.without_missing_marks(values)
        self._read[name] = Column(name, values, self.checks, spelling)

    def copy(self, arrays: Mapping[str, pa.Array] | None = None) -> "Columns":
        """Returns a copy that shares the checks and the columns read so far. Setting a column changes only the copy."""
        return replace(self, arrays=self.arrays if arrays is None else arrays, _read=dict(self._read))

    def __contains__(self, name: str) -> bool:
        return name in self.arrays or name.lower() in map(str.lower, self.arrays)

    def __len__(self) -> int:
        return self.checks.rows

    def digest(self, names: Sequence[str]) -> np.ndarray:
        """Returns a hash of each row's values in these columns. The order of `names` does not matter."""
        return mixing.mixed((self[name].digest() for name in sorted(names, key=str.lower)), len(self))
