"""Defines what the encoded data of a retrieval job holds besides its rows, and how a request becomes a query.

catalogue/items.parquet    each item with its key, the columns that its features read, and its counts of events
queries/SPLIT/             a row for each user of a held-out split, with the items that the user took in it
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkwide.dataset.encoded import HELD_OUT, Encoded
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import DataError
from sparkwide.online.history import History
from sparkwide.online.timeline import Timeline
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.values.checks import Checks
from sparkwide.values.column import Columns
from sparkwide.values.lists import lengths_of, lists_of

FOLDER, ITEMS, QUERIES = "catalogue", "items.parquet", "queries"
KEY, COUNTS = "_sparkwide_key", "_sparkwide_counts"
OWN_KEYS, OWN_COUNTS, TAKEN = "_sparkwide_own_keys", "_sparkwide_own_counts", "_sparkwide_taken"
HALF_LIVES = np.array([7, 60, np.inf])
"""An event counts half after this many days, in each of three counts."""
END = "end"


class CatalogueManifest(Manifest):
    FILE: ClassVar[str] = "catalogue.json"

    item: str
    """The name of the column of items."""
    cuts: dict[str, float]
    """The times at which the items' events were counted, in order: the start of each held-out split, and END."""
    day: float
    """The length of a day in the log's unit. If that is unknown, the log is taken to span a year."""
    repeat_share: float
    """The share of the training events whose user had taken the item before."""

    def counts(self, items: pa.Table, cut: str) -> np.ndarray:
        """Returns each item's counts at a cut, as [items, half-lives]."""
        counts = items[COUNTS].combine_chunks().flatten().to_numpy()
        return counts.reshape(len(items), len(self.cuts), -1)[:, list(self.cuts).index(cut)]


def read_items(root: Location) -> pa.Table:
    try:
        with (root / FOLDER / ITEMS).open() as file:
            return pq.ParquetFile(file).read()
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"The catalogue in {root} cannot be read ({error}). Run again with --force.") from None


def training_cut(encoded: Encoded) -> str:
    """Returns the cut before which the training events lie."""
    return next((split for split in HELD_OUT if encoded.rows(split)), END)


def encoded_items(encoded: Encoded, items: pa.Table) -> pa.RecordBatch:
    arrays = {name: items[name].combine_chunks() for name in items.schema.names}
    columns = encoded.encoder.read(arrays, Checks(len(items)))
    stored = one_side(encoded.encoder, columns, encoded.vocabularies, of_item=True)
    if problems := columns.checks.problems:
        raise DataError(f"An item of the catalogue {problems[min(problems)]}. Mend the item table.")
    return stored


def side_columns(encoder: Encoder, *, of_item: bool) -> list[str]:
    """Returns the columns that one tower reads."""
    read = {x for f in encoder.features if f.of_item == of_item for x in (*f.columns, f.values)}
    return [column for column in encoder.scoring_columns if column in read]


def one_side(encoder: Encoder, columns: Columns, vocabularies: Vocabularies, *, of_item: bool) -> pa.RecordBatch:
    """Encodes one tower's features. Those of the other tower are missing."""
    own = [feature for feature in encoder.features if feature.of_item == of_item]
    tokens = encoder.tokens(columns, only=own)
    stored = {feature.stored: feature.encode(tokens, vocabularies) for feature in own}
    stored |= {feature.stored_values: tokens[feature.stored_values] for feature in own if feature.stored_values}
    for feature in (feature for feature in encoder.features if feature.of_item != of_item):
        stored |= _missing(feature, len(columns))
    return pa.record_batch({name: stored[name] for name in encoder.stored_columns})


def _missing(feature: FeatureSpec, rows: int) -> dict[str, pa.Array]:
    if feature.kind == "id":
        return {feature.stored: pa.array(np.full(rows, feature.missing_id, np.int32))}
    if feature.kind == "bag":
        kinds = {feature.stored: "int32"} | ({feature.stored_values: "float32"} if feature.stored_values else {})
        return {name: lists_of(np.zeros(rows, int), pa.array([], kind)) for name, kind in kinds.items()}
    numbers = pa.array(np.full(rows * feature.width, np.nan, np.float32))
    return {feature.stored: numbers if feature.kind == "number" else lists_of(np.full(rows, feature.width), numbers)}


def decayed(ages: np.ndarray, day: float) -> np.ndarray:
    """Returns what events of these ages count, as [events, half-lives]."""
    return np.asarray(0.5 ** (np.maximum(ages, 0)[:, None] / day / HALF_LIVES))


@dataclass(frozen=True)
class Asker:
    """Turns completed requests into queries, which hold the user's features and how often they took each item."""

    encoder: Encoder
    history: History
    timeline: Timeline | None
    """The events of the log, or None if the requests bring their own histories, whose events count as new."""
    day: float

    def __call__(self, columns: Columns, vocabularies: Vocabularies) -> pa.RecordBatch:
        lengths, keys, ages = self._events(columns)
        rows = np.repeat(np.arange(len(columns)), lengths)
        order = np.lexsort((keys, rows))
        rows, keys, weights = rows[order], keys[order], decayed(ages[order], self.day)
        firsts = np.flatnonzero(np.append(len(rows) > 0, (rows[1:] != rows[:-1]) | (keys[1:] != keys[:-1])))
        counts = np.add.reduceat(weights, firsts) if len(firsts) else weights
        distinct = np.bincount(rows[firsts], minlength=len(columns))
        stored = one_side(self.encoder, columns, vocabularies, of_item=False)
        stored = stored.append_column(OWN_KEYS, lists_of(distinct, pa.array(keys[firsts])))
        return stored.append_column(OWN_COUNTS, lists_of(distinct * len(HALF_LIVES), pa.array(counts.ravel())))

    def _events(self, columns: Columns) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        item, timeline = self.history.settings.item, self.timeline
        if timeline is None:
            bags = columns[f"{item}_history"].bags()
            lengths, items, ages = lengths_of(bags), bags.flatten(), np.zeros(len(bags.flatten()))
        else:
            asked = self.history.asked(timeline, columns)
            lengths, indices = self.history.events(timeline, asked, self.history.remembers)
            now = np.where(np.isfinite(asked.moments), asked.moments, timeline.manifest.end or 0)
            items, ages = timeline.take(f"{item}_history", indices), now.repeat(lengths) - timeline.moments(indices)
        keys = self.encoder.read({item: items}, Checks(len(items)))[item].keys()
        return lengths, keys.fill_null(0).to_numpy(), ages
