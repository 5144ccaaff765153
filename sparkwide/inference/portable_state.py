"""Exports a bundle's timelines and catalogue as Parquet, with the rules by which a client uses them."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sparkwide.dataset.catalogue import END
from sparkwide.online.completion import Completer
from sparkwide.online.history import OWN_EVENTS
from sparkwide.online.lookup import MULTIPLIER, Lookup
from sparkwide.online.timeline import keys_at, moments_at, places_in
from sparkwide.retrieval.recommender import Recommender
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Record
from sparkwide.values import lists
from sparkwide.values.column import is_hashed

STATE_RULES = {
    "state": "Each file's rows are sorted by `_key`, read as unsigned, and then by `_time`. A request sees the rows of "
    "its key whose `_time` is strictly below its own time t, which is in seconds since 1970 unless `time.is_numeric`. "
    "A request with no time sees them all, and stands at `end`. The rows that only a request from before `horizon` "
    "would see are left out. A column that the request has wins.",
    "key": "Start with the hash of the first column of `key`. For each further one, multiply by "
    f"{MULTIPLIER:#x} and add its hash, modulo 2^64. If one is missing, the request has no key and sees no row.",
    "join": "Take the columns of the last row that the request sees. Without one, they are missing. If the join has no "
    "`time`, a key has one row.",
    "history": "Take the last `max_length` rows that the request sees, in the file's order.",
    "aggregate": "`makes` lists a count for each of `windows`, then each of `sums` for each window, then the time "
    "since. For a window w, count the seen rows with `_time` of at least t - w, and add up their columns. The time "
    "since is t minus the last seen `_time`, divided by `time.second` if set. With no key, all are missing.",
    "late": "A sum that is `late` has rows of its own for the n-th window, counted from 1. Their key is that of the "
    "request with one further column whose hash is n. Add up all of those that the request sees.",
    "hashed": "These columns hold hashes, so pass them as they are. In a cross, the text of such a column is its "
    "hash as a signed decimal number, also where the request gives the value.",
}

CATALOGUE_RULES = {
    "catalogue": "The model's output `user` is the user's vector u. An item's score is `blend.model` times the product "
    "of u with its `vector`, plus its `bias`. If `blend.repeats` is false, leave out the items among the last "
    "`own_events` of the user's history. If it is true, add to such an item's score the product of `blend.own` with "
    "[1, ln(1 + c7), ln(c60 + 1e-9), ln(1 + c)]. Here c counts the user's events with that item. In c7 and c60, an "
    "event counts half after 7 and 60 times `day`.",
}


class State(Record):
    """Describes one file. Its `kind` names its rule."""

    kind: str
    file: str
    key: tuple[str, ...]
    time: dict[str, Any] | None
    end: float | None
    horizon: float | None
    makes: list[str]
    hashed: list[str]
    keys: dict[str, Any]
    """The settings that the rule refers to."""


def export_state(completer: Completer, folder: Location) -> Iterator[State]:
    """Writes a file for each timeline, a shard at a time, and yields its description."""
    for index, timeline in completer.timelines.items():
        lookup = completer.steps[index]
        assert isinstance(lookup, Lookup)
        name, schema = f"state/{index}-{lookup.kind}.parquet", _rows(lookup, timeline.shard(0)[:0]).schema
        with (folder / name).create() as file, pq.ParquetWriter(file, schema) as writer:
            for entries in timeline.shards():
                writer.write_batch(_rows(lookup, entries))
        yield State(
            kind=lookup.kind,
            file=name,
            key=lookup.key,
            time=lookup.timing.model_dump() if lookup.timing else None,
            end=timeline.manifest.end,
            horizon=timeline.manifest.horizon,
            makes=list(lookup.makes),
            hashed=list(lookup.hashed),
            keys=lookup.exported_settings,
        )


def export_catalogue(recommender: Recommender, folder: Location) -> dict[str, Any]:
    manifest, vectors = recommender.manifest, recommender.vectors
    columns = {
        manifest.item: recommender.values,
        "vector": pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), vectors.shape[1]),
        "bias": recommender.biases(manifest.blend, END),
    }
    with (folder / "items.parquet").create() as file:
        pq.write_table(pa.table(columns), file)
    return {
        "file": "items.parquet",
        "blend": manifest.blend.model_dump(),
        "day": manifest.day,
        "own_events": OWN_EVENTS,
    }


def _rows(lookup: Lookup, entries: pa.RecordBatch) -> pa.RecordBatch:
    places = places_in(entries)
    columns = {name: _bare(values) for name, values in lookup.exported(entries).items()}
    return pa.record_batch({"_key": keys_at(places), "_time": moments_at(places)} | columns)


def _bare(values: pa.Array) -> pa.Array:
    if not is_hashed(values.type):
        return values
    return lists.map_items(values, _bare) if pa.types.is_list(values.type) else values.flatten()[0]
