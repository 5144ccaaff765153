"""Initializes embeddings from the user's Parquet table of pretrained vectors."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import tensorflow as tf

from sparkwide.encodings.resolve import blocks_of
from sparkwide.errors import DataError
from sparkwide.progress import Listener
from sparkwide.storage.location import Location
from sparkwide.training.replica import Replica
from sparkwide.values.checks import Checks
from sparkwide.values.column import Columns, is_mllib_vector
from sparkwide.values.lists import lengths_of
from sparkwide.values.types import plain_type


def load_pretrained(replica: Replica, listener: Listener) -> None:
    training = replica.training
    encoder, vocabularies, towers = training.encoded.encoder, training.encoded.vocabularies, training.job.model.towers
    for name, block in blocks_of(training.job, encoder).items():
        if not block.pretrained:
            continue
        feature, spec, count = encoder.by_name[name], training.layout.table_of(name), 0
        table = next(table for table in replica.tables if table.spec == spec)
        offset = training.layout.spaces[table.spec.space].offsets[name]
        for values, vectors in _read(Location.of(block.pretrained), table.spec.dim // towers):
            tokens = feature.token(encoder.values_of(feature, values))
            ids = feature.ids(tokens, vocabularies).astype(np.int64)
            known = tokens.is_valid().to_numpy(zero_copy_only=False) & (ids != feature.unknown_id)
            rows, first = np.unique(offset + ids[known], return_index=True)
            own, count = rows % table.shards == table.shard, count + len(rows)
            indices = tf.constant(rows[own] // table.shards)
            weights = np.tile(vectors[known][first[own]], towers)
            table.write(indices, tf.concat([weights, table.read(indices)[:, table.spec.dim :]], axis=1))
            listener.heartbeat()
        if not count:
            raise DataError(f"{block.pretrained} has none of the values of {name!r}. Check its first column.")
        listener.say(f"{count:,} embeddings of {name!r} start from {block.pretrained}.")


def _read(place: Location, width: int) -> Iterator[tuple[pa.Array, np.ndarray]]:
    try:
        table = ds.dataset(place.path, filesystem=place.filesystem, format="parquet")
    except (OSError, pa.ArrowException) as error:
        raise DataError(f"pretrained: {place} cannot be read as Parquet ({error}).") from None
    kinds = {field.name: plain_type(field.type) for field in table.schema}
    vector = next((name for name, kind in kinds.items() if pa.types.is_list(kind) or is_mllib_vector(kind)), None)
    if not (vector and (value := next((name for name in kinds if name != vector), None))):
        raise DataError(f"pretrained: {place} needs a column of values and a column of vectors, and has {list(kinds)}.")
    for batch in filter(len, table.to_batches([value, vector], use_threads=False)):
        columns = Columns({"vector": batch[vector]}, Checks(len(batch)))
        vectors = columns["vector"].vectors(",")
        numbers = columns["vector"].items(vectors).numbers().to_numpy(zero_copy_only=False).astype(np.float32)
        if others := set(lengths_of(vectors).tolist()) - {width}:
            raise DataError(f"{place} has vectors of {max(others)} numbers, but embedding_dim is {width}. Match them.")
        if not np.isfinite(numbers).all():
            raise DataError(f"{place} has a vector with a missing or infinite number. Leave that row out.")
        yield batch[value], numbers.reshape(-1, width)
