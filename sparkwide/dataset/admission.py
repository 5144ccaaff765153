"""Decides which values a vocabulary holds after a run, and which ids they have."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.encodings.onehot import DEFAULT_MAX_SIZE, OneHot
from sparkwide.encodings.vocabulary import FIRST_KNOWN_ID, SCHEMA

CANDIDATES = SCHEMA.append(pa.field("claim", pa.int64()))
"""Values that may be admitted. `claim` weighs a value's count, and a new value's id is larger than any real one."""

_NO_ID = np.iinfo(np.int32).max
_HEAD_START = 2  # A new value displaces one that is still in use only if it is more than this many times as frequent.
_PRIORITY = [("last_run", "descending"), ("claim", "descending"), *((x, "ascending") for x in ("id", "value", "key"))]


@dataclass(frozen=True)
class Admission:
    """Admits the values that were seen most recently and, among those, the most frequent."""

    feature: OneHot
    run: int

    @property
    def room(self) -> int:
        return self.feature.max_size or DEFAULT_MAX_SIZE

    def candidates(self, counts: pa.Table, known: pa.Table) -> pa.Table:
        """Merges counts, in which a key may recur, with the parent's entries. Both may cover only a range of keys."""
        both = pa.concat_tables([x.select(["key", "value"]) for x in (known, counts)])
        distinct = both["key"].combine_chunks().dictionary_encode()  # The known keys keep their positions.
        places, total = np.asarray(distinct.indices), len(distinct.dictionary)
        count = np.bincount(places[len(known) :], np.asarray(counts["count"]), total).astype(np.int64)
        origins, written = np.empty(total, np.intp), np.flatnonzero(both["value"].is_valid())
        origins[places] = np.arange(len(both))
        origins[places[written]] = written

        def of_known(column: str, otherwise: int) -> np.ndarray:
            return np.append(known[column], np.full(total - len(known), otherwise)).astype(np.int32)

        ids, is_known = of_known("id", _NO_ID), np.arange(total) < len(known)
        last_runs = np.where(count > 0, self.run, of_known("last_run", self.run))
        is_remembered = self.run - last_runs < (self.feature.forget_after or self.run + 1)
        columns = [distinct.dictionary, ids, both["value"].take(origins), of_known("first_run", self.run), last_runs]
        found = pa.table([*columns, count * np.where(is_known, _HEAD_START, 1)], CANDIDATES)
        return self.best(found.filter(np.where(is_known, is_remembered, count >= self.feature.min_count)))

    def best(self, candidates: pa.Table) -> pa.Table:
        """Returns as many of the best candidates as there is room for."""
        return candidates.sort_by(_PRIORITY)[: self.room] if len(candidates) > self.room else candidates

    def entries(self, admitted: pa.Table) -> pa.Table:
        """Returns the admitted values with their ids, sorted by key.

        Known values keep their ids, unless those lie beyond a lowered `max_size`. The others take the lowest free ids,
        best first, so that a table grows only when it must.
        """
        ids, best_first = admitted["id"].to_numpy().copy(), np.asarray(pc.sort_indices(admitted, _PRIORITY))
        arrivals = best_first[ids[best_first] - FIRST_KNOWN_ID >= self.room]
        free = np.setdiff1d(np.arange(len(ids)) + FIRST_KNOWN_ID, ids[ids != _NO_ID], assume_unique=True)
        ids[arrivals] = free[: len(arrivals)]
        numbered = admitted.set_column(SCHEMA.get_field_index("id"), "id", pa.array(ids))
        return numbered.take(np.argsort(np.asarray(admitted["key"])))
