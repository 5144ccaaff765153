"""Runs a bundle's network on encoded rows, with ONNX Runtime or, if the bundle has no ONNX network, TensorFlow."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from sparkwide.dataset.batch import Batch, Block
from sparkwide.encodings.spec import counted
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.errors import DataError, SparkwideError
from sparkwide.inference.cache import on_this_host
from sparkwide.inference.rows import alike_parts, raw_columns
from sparkwide.models.bundle import NETWORK, SAVED_MODEL, Bundle, table_file
from sparkwide.models.gathering import Gatherer
from sparkwide.models.runtime import Arrays, Runner, load_saved_model, onnx_runner, tensorflow_runner, vectors_of
from sparkwide.online.completion import Completer
from sparkwide.retrieval.recommender import Asked, Recommender
from sparkwide.storage.location import Location
from sparkwide.values.column import Columns
from sparkwide.values.lists import lengths_of

NOT_FINITE = "has numbers so far beyond those of training that its prediction is not finite"
"""The error text for a row on which the network overflows. It completes a sentence that starts with "Row 17"."""


class Predictor:
    """Encodes rows and makes predictions in this process, from a local copy of a bundle."""

    def __init__(self, bundle: Bundle, *, hides_gpus: bool = False) -> None:
        """With `hides_gpus`, TensorFlow in this process uses no GPU, since a trainer may be using them."""
        self._hides_gpus = hides_gpus
        self.bundle, self.encoder = on_this_host(bundle), bundle.encoder
        self._gatherer = Gatherer(self.encoder, bundle.manifest.layout)
        self._fields = bundle.manifest.layout.fields
        self.least_widths = bundle.manifest.layout.least_widths(self.encoder)

    @cached_property
    def vocabularies(self) -> Vocabularies:
        return self.encoder.open_vocabularies(self._root())

    @cached_property
    def completer(self) -> Completer:
        completer = Completer(self.encoder, self._root())
        for timeline in completer.timelines.values():  # Once it is mapped, a file outlives a new model in its folder.
            list(timeline.shards())
        return completer

    def completed(self, rows: Any, wanted: Sequence[str]) -> Iterator[tuple[list[int] | None, Columns]]:
        """Yields a caller's rows with the `wanted` columns, in the parts that `alike_parts` makes of them."""
        for indices, own, supplied in alike_parts(rows, self.completer.optional):
            work = self.completer.work(tuple(wanted), supplied)
            yield indices, self.completer.complete(raw_columns(self.encoder, own, work.read), work)

    def block_of(self, rows: Any) -> Block:
        """Completes and encodes a caller's rows, and raises `DataError` for the first that the model cannot take."""
        parts, order, problems = [], list[int](), dict[int, str]()
        for indices, columns in self.completed(rows, self.encoder.scoring_columns):
            parts.append(self.encode(columns))
            problems |= {indices[row] if indices else row: text for row, text in columns.checks.problems.items()}
            order += indices or ()
        if problems:
            raise DataError(f"Row {min(problems) + 1} {problems[min(problems)]}.")
        return Block.of(self.encoder, pa.concat_batches(parts).take(np.argsort(order)) if order else parts[0])

    def encode(self, columns: Columns) -> pa.RecordBatch:
        """Returns the encoded rows. A row that the model cannot take is flagged in `columns.checks`."""
        stored = self.encoder.encode(columns, self.vocabularies)
        for name, count in self._fields.items():
            lengths = lengths_of(stored[(feature := self.encoder.by_name[name]).stored])
            rule = f"which may have {count:,} items, unless max_length says how many to keep"
            feature.source(columns).flag(lengths > count, rule, counted(lengths))
        return stored

    def predict(self, block: Block) -> np.ndarray:
        """Returns the predictions as an array of shape [rows, outputs], with the labels side by side.

        A row on which the network overflows is NaN throughout.
        """
        predictions = np.empty((len(block), self.encoder.outputs))
        for rows, batch in block.batches(self.least_widths):
            outputs = self.run(batch, self.tables)
            found, logits = outputs["prediction"].astype(np.float64), outputs.get("logits")
            if logits is not None:
                is_finite = np.isfinite(logits)
                for target in self.encoder.targets:
                    own = np.s_[:, self.encoder.outputs_of(target)]
                    found[own] = target.refined(found[own], np.where(is_finite, logits, 0)[own].astype(np.float64))
                found[~is_finite] = np.nan
            predictions[rows] = found
        predictions[~np.isfinite(predictions).all(axis=1)] = np.nan
        return predictions

    @cached_property
    def recommender(self) -> Recommender:
        return Recommender.open(self._root())

    def asked(self, queries: pa.RecordBatch) -> Asked:
        """Runs the user's tower on the queries that an `Asker` has made."""
        block = Block.of(self.encoder, queries)
        return self.recommender.asked(
            self.vectors("user", block) if len(block) else self.recommender.vectors[:0], queries
        )

    def vectors(self, tower: str, block: Block) -> np.ndarray:
        return vectors_of(tower, block, self.least_widths, partial(self.run, tables=self.tables))

    def run(self, batch: Batch, tables: Arrays) -> Arrays:
        return self._network(self._gatherer.inputs(tables, batch))

    @cached_property
    def tables(self) -> Arrays:
        """The weight tables by name, mapped into memory and never written, so that a host's processes share them."""
        root, tables = self._root(), self.bundle.manifest.layout.tables
        return {table.name: np.load(table_file(root, table, "weights").path, mmap_mode="c") for table in tables}

    def _root(self) -> Location:
        if Bundle.open(self.bundle.root).model_id != self.bundle.model_id:
            raise replaced(self.bundle.root)
        return self.bundle.root

    @cached_property
    def _network(self) -> Runner:
        if NETWORK in self.bundle.manifest.sizes:
            return onnx_runner((self._root() / NETWORK).path)
        return tensorflow_runner(load_saved_model((self._root() / SAVED_MODEL).path, self._hides_gpus))


def replaced(root: Location) -> SparkwideError:
    return SparkwideError(f"The model in {root} was replaced while in use. Load it again, or use a promoted one.")


@lru_cache(maxsize=4)
def shared_predictor(root: str, model_id: str) -> Predictor:
    """Loads a model once for each process, however many partitions that process scores."""
    bundle = Bundle.open(Location(root))
    if bundle.model_id != model_id:
        raise replaced(bundle.root)
    return Predictor(bundle, hides_gpus=True)
