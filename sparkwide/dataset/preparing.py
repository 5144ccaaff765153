"""What a task makes of a batch of raw rows: their splits, labels, weights and tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Job
from sparkwide.dataset.batch import WEIGHT
from sparkwide.dataset.encoded import DROPPED, FATES, HELD_OUT, REJECTED
from sparkwide.dataset.split import Splitter
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import LARGEST_NUMBER
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import columns_of, visible
from sparkwide.values import mixing
from sparkwide.values.column import Columns

FATE, CONTENT = "_sparkwide_fate", "_sparkwide_content"
LABEL_OF_ROW, WEIGHT_OF_ROW = "_sparkwide_label", "_sparkwide_weight"
FINDINGS = pa.schema(
    {FATE: "string", CONTENT: "int64", LABEL_OF_ROW: "double", WEIGHT_OF_ROW: "double", PROBLEM: "string"}
)


class Prepared(NamedTuple):
    columns: Columns
    fates: np.ndarray
    """Each row's place in FATES."""
    content: np.ndarray
    tokens: dict[str, pa.Array]
    """Those of the features, with the label and the weight."""


@dataclass(frozen=True)
class Preparer:
    job: Job
    encoder: Encoder
    fate: str | Splitter
    """Of all these rows, or the rule that divides them."""
    content: Sequence[str]
    passthrough: Sequence[str]
    """What scoring and evaluating need of a held-out row, besides its features."""

    def __call__(self, batch: pa.RecordBatch) -> Prepared:
        job, target = self.job, self.encoder.target
        columns = columns_of(batch, self.encoder.version, fitting=True)
        content = columns.digest(self.content)
        fate = self.fate
        fates = np.full(len(batch), FATES.index(fate), np.int8) if isinstance(fate, str) else fate(columns, content)
        held_out = np.isin(fates, [FATES.index(split) for split in HELD_OUT])

        labels, weights = target.read(columns[job.label.column], job.label), self._weights(columns)
        if job.sample.source_negatives < 1:  # held-out negatives stand for those that the source left out
            stand_ins = pc.and_(held_out, pc.equal(labels, 0))
            weights = pc.if_else(stand_ins, pc.divide(weights, job.sample.source_negatives), weights)
        tokens = self.encoder.tokens(columns, in_training=~held_out) | {target.stored: labels, WEIGHT: weights}

        # By content, so that these rows can be found again. Training rows are sampled when they are shuffled.
        for split in (split for split in HELD_OUT if getattr(job.sample, split) < 1):
            draws = mixing.uniform(mixing.mixed([content, content], len(batch), job.seed))
            fates[(fates == FATES.index(split)) & (draws >= getattr(job.sample, split))] = FATES.index(DROPPED)
        fates[~columns.checks.sound] = FATES.index(REJECTED)
        return Prepared(columns, fates, content, tokens)

    def order(self, batch: pa.RecordBatch, prepared: Prepared) -> np.ndarray:
        """A hash of all that a row holds. Being a function of the row, it is safe to shuffle by under task retries."""
        rest = columns_of(batch, self.encoder.version).digest(list(set(visible(batch.schema.names)) - {*self.content}))
        return mixing.mixed([prepared.content, rest], len(batch), self.job.seed)

    def findings(self, batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
        """FINDINGS, for Spark to choose among raw rows by."""
        prepared, target = self(batch), self.encoder.target
        return {
            FATE: pa.array(FATES).take(prepared.fates),
            CONTENT: pa.array(prepared.content.view(np.int64)),
            LABEL_OF_ROW: target.encode(prepared.tokens[target.stored]),
            WEIGHT_OF_ROW: prepared.tokens[WEIGHT],
            PROBLEM: prepared.columns.checks.as_array(),
        }

    def _weights(self, columns: Columns) -> pa.Array:
        if not self.job.label.weight:
            return pa.array(np.ones(len(columns)))
        weights = (column := columns[self.job.label.weight]).numbers()
        unsound = pc.or_(pc.less(weights, 0), pc.greater(weights, LARGEST_NUMBER)).fill_null(True)
        column.flag(unsound, "the weight, which must be finite and not negative")
        return weights
