"""Turns the keys that encoded files hold into the ids of one model."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.storage.location import Location


@dataclass(frozen=True)
class IdMap:
    """Finishes the `keyed` columns of stored rows with a fitted encoder, whose vocabularies lie under `root`.

    The map belongs to the model: its bundle holds the same encoder and vocabularies, and a warm start extends them.
    """

    encoder: Encoder
    root: Location
    keyed: Collection[str]

    def __call__(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        if not self.keyed:
            return rows
        columns = dict(zip(rows.schema.names, rows.columns, strict=True))
        wanted = columns.keys() & self.keyed
        ids = {f.stored: f.of_keys(columns, self.vocabularies) for f in self.encoder.features if f.stored in wanted}
        ids |= {t.stored: t.encode(columns[t.stored]) for t in self.encoder.targets if t.stored in wanted}
        return pa.record_batch(columns | ids)

    def schema(self, stored: pa.Schema) -> pa.Schema:
        """Returns the schema of the finished rows, without loading any vocabulary."""
        kinds = {
            "id": pa.int32(),
            "bag": pa.list_(pa.int32()),
            "number": pa.float32(),
            "vector": pa.list_(pa.float32()),
        }
        types = {f.stored: kinds[f.kind] for f in self.encoder.features}
        return pa.schema(x.with_type(types.get(x.name, pa.float32())) if x.name in self.keyed else x for x in stored)

    @cached_property
    def vocabularies(self) -> Vocabularies:
        return self.encoder.open_vocabularies(self.root)

    def __getstate__(self) -> dict[str, object]:
        """Leaves out the loaded vocabularies, so that a task receives only their place."""
        return {key: value for key, value in vars(self).items() if key != "vocabularies"}
