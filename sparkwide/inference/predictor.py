"""Stored columns to predictions, through the bundle's SavedModel."""

import os
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from sparkwide import forking, host
from sparkwide.dataset.batch import Batch, Block
from sparkwide.encodings.spec import counted
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import SparkwideError
from sparkwide.inference.cache import on_this_host
from sparkwide.models.bundle import SAVED_MODEL, Bundle, table_file
from sparkwide.storage.location import Location
from sparkwide.values.column import Columns
from sparkwide.values.lists import lengths_of


class Predictor:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.encoder = on_this_host(bundle), bundle.encoder
        self._fields = bundle.manifest.layout.fields
        self.least_widths = {self.encoder.by_name[name].stored: count for name, count in self._fields.items()}

    @cached_property
    def vocabularies(self) -> Vocabularies:
        return self.encoder.open_vocabularies(self._root())

    def encode(self, columns: Columns) -> pa.RecordBatch:
        """A row that the model cannot take is flagged in `columns.checks`."""
        stored = self.encoder.encode(columns, self.vocabularies)
        for name, count in self._fields.items():
            lengths = lengths_of(stored[(feature := self.encoder.by_name[name]).stored])
            rule = f"which may have {count:,} items, unless max_length says how many to keep"
            feature.source(columns).flag(lengths > count, rule, counted(lengths))
        return stored

    def predict(self, block: Block) -> np.ndarray:
        """[rows, outputs], with the labels side by side."""
        forking.refuse_if_forked()
        predictions = np.empty((len(block), self.encoder.outputs), np.float32)
        for rows, batch in block.batches(self.least_widths):
            predictions[rows] = self._network(batch)
        return predictions

    def _root(self) -> Location:
        if Bundle.open(self.bundle.root).model_id != self.bundle.model_id:
            raise replaced(self.bundle.root)
        return self.bundle.root

    @cached_property
    def _network(self) -> Callable[[Batch], np.ndarray]:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        with host.importing():
            import tensorflow as tf

        root = self._root()
        with tf.device("/CPU:0"):
            loaded = tf.saved_model.load((root / SAVED_MODEL).path)
            # Private maps that are never written: all processes on a host share one copy of their pages.
            maps = {
                t.name: np.load(table_file(root, t, "weights").path, mmap_mode="c")
                for t in self.bundle.manifest.layout.tables
            }
            tables = {
                f"table_{name}": tf.experimental.dlpack.from_dlpack(array.__dlpack__()) for name, array in maps.items()
            }

        def run(batch: Batch) -> np.ndarray:
            with tf.device("/CPU:0"):
                inputs = {name: tf.constant(array) for name, array in signature_inputs(batch).items()}
                return loaded.signatures["with_tables"](**tables, **inputs)["prediction"].numpy()

        return run


def signature_inputs(batch: Batch) -> dict[str, Any]:
    values = {f"{name}_values": array for name, array in batch.values.items()}
    return {"ids": batch.ids, "numbers": batch.numbers} | batch.bags | values | batch.vectors


def replaced(root: Location) -> SparkwideError:
    return SparkwideError(f"The model in {root} was replaced while in use. Load it again, or use a promoted one.")


@lru_cache(maxsize=4)
def shared_predictor(root: str, model_id: str) -> Predictor:
    """Loads a model once for each process, however many partitions that process scores."""
    bundle = Bundle.open(Location(root))
    if bundle.model_id != model_id:
        raise replaced(bundle.root)
    return Predictor(bundle)
