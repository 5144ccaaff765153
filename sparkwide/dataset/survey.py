"""Records what the reading tasks notice about the raw rows, which are gone once they are encoded.

The surveys of several tasks can be added together.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.dataset.copies import Sample, Sampler
from sparkwide.dataset.encoded import DESTINATIONS, DROPPED, HELD_OUT, MISTIMED, REJECTED
from sparkwide.dataset.preparing import Prepared, Preparer
from sparkwide.encodings.categorical import Categorical
from sparkwide.encodings.encoder import Encoder
from sparkwide.online.join import UNMATCHED
from sparkwide.values.column import Column, Columns
from sparkwide.values.spelling import forms_of
from sparkwide.values.variants import variants_among

_FIRST_ROWS = 2048  # Checks that need not see every row look at this many rows of each batch.
_MOST_WORDS = 256  # A column with more distinct values than this in a batch is not searched for variants.


@dataclass
class Survey:
    rows: int = 0
    gaps: Counter[str] = field(default_factory=Counter)
    """By column, the number of rows that have no value."""
    unmatched: Counter[str] = field(default_factory=Counter)
    """By join, the number of rows for which it found no match."""
    forms: dict[str, set[str]] = field(default_factory=dict)
    """By text column, the forms of writing that `forms_of` found in it."""
    variants: set[str] = field(default_factory=set)
    """The columns that spell one word in several ways, which a feature treats as different categories."""
    conventions: dict[str, set[str]] = field(default_factory=dict)
    """By label and source, the values that mean "no", as `Target.conventions` found them."""
    sample: list[str] = field(default_factory=list)
    """The rows in which to look for copies, as the bytes of each batch's array in hexadecimal."""
    compared: int = 0
    repeated: int = 0
    """How many of the `compared` rows equal an earlier row of their batch."""
    digest: int = 0
    """A hash of all the rows of `[input]`, whatever their order, if they are to be recognized on other days."""

    @classmethod
    def of(cls, preparer: Preparer, prepared: Prepared, sampler: Sampler | None) -> "Survey":
        encoder, columns, survey = preparer.encoder, prepared.columns, cls(rows=len(prepared.columns))
        for name in (*encoder.scoring_columns, *encoder.sql_columns, *encoder.lookup_columns):
            if name.lower() in encoder.spellings and name in columns:
                survey.gaps[name.lower()] = columns[name].values.null_count
        for name in (name for name in columns.arrays if name.startswith(UNMATCHED)):
            survey.unmatched[name.removeprefix(UNMATCHED)] = columns.arrays[name].true_count
        for column in _texts(encoder, columns):
            survey.add(cls(forms={column.name.lower(): forms_of(column.distinct())}))
            if _has_variants(encoder, column):
                survey.variants.add(column.name)
        for target, settings, outcome in zip(encoder.targets, preparer.job.every_label, prepared.outcomes, strict=True):
            source = preparer.destination if isinstance(preparer.destination, str) else "input"
            survey.conventions[f"{target.column!r} of the {source} rows"] = target.conventions(outcome.column, settings)
        if preparer.recognized_by and not isinstance(preparer.destination, str):
            survey.digest = digest_of(columns, [*preparer.content, *preparer.job.outcome_columns])
        if sampler:
            held_out, left_out = (
                np.isin(prepared.destinations, list(map(DESTINATIONS.index, x)))
                for x in (HELD_OUT, (DROPPED, REJECTED, MISTIMED))
            )
            counts = ~left_out & np.any([outcome.is_known for outcome in prepared.outcomes], axis=0)
            taken = sampler(columns, preparer.outcomes.digest(columns, prepared.outcomes), held_out, counts)
            survey.sample = [taken.tobytes().hex()]
            first = prepared.content[:_FIRST_ROWS]
            survey.compared, survey.repeated = len(first), len(first) - len(np.unique(first))
        return survey

    def add(self, other: "Survey") -> "Survey":
        self.rows += other.rows
        self.gaps.update(other.gaps)
        self.unmatched.update(other.unmatched)
        for ours, theirs in ((self.forms, other.forms), (self.conventions, other.conventions)):
            for name, found in theirs.items():
                ours.setdefault(name, set()).update(found)
        self.variants |= other.variants
        self.sample += other.sample
        self.compared += other.compared
        self.repeated += other.repeated
        self.digest = (self.digest + other.digest) % 2**64
        return self

    @property
    def unmatched_shares(self) -> dict[str, float]:
        return {name: count / self.rows for name, count in sorted(self.unmatched.items())}

    def sampled_by(self, sampler: Sampler) -> Sample:
        rows = np.frombuffer(bytes.fromhex("".join(self.sample)), np.uint64)
        return Sample(sampler, rows.reshape(-1, 3 + len(sampler.columns)), self.rows)

    def taught_to(self, encoder: Encoder) -> Encoder:
        """Returns the encoder with the spellings that these rows have shown."""
        spellings = {
            name: spelling.changed(
                forms=sorted({*spelling.forms, *self.forms.get(name, ())}),
                missing_rate=self.gaps[name] / self.rows if name in self.gaps else None,
            )
            for name, spelling in encoder.spellings.items()
        }
        return encoder.changed(spellings=spellings)


def digest_of(columns: Columns, names: Sequence[str]) -> int:
    return int(columns.digest(names).sum())


def _has_variants(encoder: Encoder, column: Column) -> bool:
    if len(distinct := column.distinct()) > _MOST_WORDS:
        return False
    # The pattern of words is slow to compile, so a column of codes is ruled out first.
    if len(words := distinct.filter(pc.invert(pc.match_substring_regex(distinct, "[0-9]")))) < 2:
        return False
    words = words.filter(pc.match_substring_regex(words, r"^[\pL\pM\pP\pZ\s]+$"))
    if len(words) < 2 or not ((found := variants_among(column.spelling.texts(words, column.name))) and found.are_words):
        return False
    name = column.name.lower()
    return any(
        isinstance(f, Categorical) and not f.normalize and name in map(str.lower, f.columns) for f in encoder.features
    )


def _texts(encoder: Encoder, columns: Columns) -> Iterator[Column]:
    """Yields the columns of text that are read as categories, keys or times. For a bag, it yields some of the items."""
    found = {
        (name, False): columns[name] for name in encoder.lookup_columns if encoder.spelling_of(name).kind == "text"
    }
    for feature in (f for f in encoder.features if not (f.READS_NUMBERS or f.TAKES_VECTORS)):
        for name in (x for x in feature.columns if encoder.spelling_of(x).kind == "text"):
            column = columns[name]
            if feature.is_bag:
                first = column.holding(column.values[:_FIRST_ROWS])
                column = first.items(first.bags(feature.separator))
            found[name, feature.is_bag] = column
    return (column for column in found.values() if pa.types.is_string(column.values.type))
