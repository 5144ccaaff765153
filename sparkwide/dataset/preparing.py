"""What a task makes of a batch of raw rows: their splits, labels, weights and tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Job, Label
from sparkwide.dataset.encoded import DROPPED, FATES, HELD_OUT, REJECTED
from sparkwide.dataset.split import Splitter
from sparkwide.encodings.encoder import GROUP, Encoder
from sparkwide.encodings.spec import LARGEST_NUMBER
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import HIDDEN, columns_of, visible
from sparkwide.values import mixing
from sparkwide.values.column import Columns

FATE, CONTENT = "_sparkwide_fate", "_sparkwide_content"
PERIOD = "_sparkwide_period"
"""Among the tokens: `Splitter.period_draws`."""


class Prepared(NamedTuple):
    columns: Columns
    fates: np.ndarray
    """Each row's place in FATES."""
    content: np.ndarray
    tokens: dict[str, pa.Array]
    """Those of the features, with the labels and their weights. A missing label is null."""


@dataclass(frozen=True)
class Preparer:
    job: Job
    encoder: Encoder
    fate: str | Splitter
    """Of all these rows, or the rule that divides them."""
    content: Sequence[str]
    passthrough: Sequence[str]
    """What scoring and evaluating need of a held-out row, besides its features."""
    splitter: Splitter | None = None
    """Today's, if target statistics need it."""

    def __call__(self, batch: pa.RecordBatch) -> Prepared:
        job = self.job
        columns = columns_of(batch, self.encoder.version, fitting=True)
        content = columns.digest(self.content)
        fate = self.fate
        fates = np.full(len(batch), FATES.index(fate), np.int8) if isinstance(fate, str) else fate(columns, content)
        held_out = np.isin(fates, [FATES.index(split) for split in HELD_OUT])

        tokens = self._outcomes(columns, held_out) | self.encoder.tokens(columns, in_training=~held_out)
        if self.splitter and (draws := self.splitter.period_draws(columns, content)) is not None:
            tokens[PERIOD] = pa.array(draws)

        # By content, so that these rows can be found again. Training rows are sampled when they are shuffled.
        for split in (split for split in HELD_OUT if getattr(job.sample, split) < 1):
            draws = mixing.uniform(mixing.mixed([content, content], len(batch), job.seed))
            fates[(fates == FATES.index(split)) & (draws >= getattr(job.sample, split))] = FATES.index(DROPPED)
        fates[~columns.checks.sound] = FATES.index(REJECTED)
        return Prepared(columns, fates, content, tokens)

    def order(self, batch: pa.RecordBatch, prepared: Prepared) -> np.ndarray:
        """A hash of all that a row holds. Being a function of the row, it is safe to shuffle by under task retries."""
        rest = columns_of(batch, self.encoder.version).digest(list(set(visible(batch.schema.names)) - {*self.content}))
        own = mixing.mixed([prepared.content, rest], len(batch), self.job.seed)
        if GROUP not in prepared.tokens:
            return own
        half = np.uint64(32)  # the upper half decides the shard
        return prepared.tokens[GROUP].to_numpy().view(np.uint64) >> half << half | own >> half

    @property
    def findings_schema(self) -> pa.Schema:
        outcomes = {HIDDEN + name: "int64" if name == GROUP else "double" for name in self.encoder.judged_columns}
        return pa.schema({FATE: "string", CONTENT: "int64", PROBLEM: "string"} | outcomes)

    def findings(self, batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
        """For Spark to choose among raw rows by, and to judge a model on them. Stored names stand behind HIDDEN."""
        prepared = self(batch)
        tokens = prepared.tokens | {t.stored: t.encode(prepared.tokens[t.stored]) for t in self.encoder.targets}
        return {
            FATE: pa.array(FATES).take(prepared.fates),
            CONTENT: pa.array(prepared.content.view(np.int64)),
            PROBLEM: prepared.columns.checks.as_array(),
        } | {HIDDEN + name: tokens[stored] for name, stored in self.encoder.judged_columns.items()}

    def _outcomes(self, columns: Columns, held_out: np.ndarray) -> dict[str, pa.Array]:
        job, found = self.job, dict[str, pa.Array]()
        for target, settings in zip(self.encoder.targets, job.every_label, strict=True):
            column, weights = columns[settings.column], self._weights(columns, settings)
            if job.labels and (missing := column.is_missing(marks=not target.COUNTS_CLASSES)).any():
                labels = target.read(column.only(np.flatnonzero(~missing)), settings)
                labels = labels.take(pa.array(np.cumsum(~missing) - 1, mask=missing))
            else:
                labels = target.read(column, settings)
            if target.given:
                stopped = pc.equal(found[self.encoder.target_named(target.given).stored], 0).fill_null(False)
                column.flag(pc.and_(stopped, pc.greater(labels, 0)), f"which must be 0 where {target.given!r} is")
                labels = pc.if_else(stopped, 0.0, labels)
            if job.sample.source_negatives < 1:  # held-out negatives stand for those that the source left out
                stand_ins = pc.and_(held_out, pc.equal(labels, 0))
                weights = pc.if_else(stand_ins, pc.divide(weights, job.sample.source_negatives), weights)
            found |= {target.stored: labels, target.stored_weight: pc.if_else(labels.is_null(), 0.0, weights)}
        if self.encoder.is_listwise:
            keys = (group := columns[job.label_group or ""]).keys()
            group.flag(keys.is_null(), "the group")
            hashes = mixing.mixed([keys.fill_null(0).to_numpy().view(np.uint64)], len(columns), job.seed)
            found[GROUP] = pa.array(hashes.view(np.int64))
        return found

    def _weights(self, columns: Columns, settings: Label) -> pa.Array:
        if not settings.weight:
            return pa.array(np.ones(len(columns)))
        weights = (column := columns[settings.weight]).numbers()
        unsound = pc.or_(pc.less(weights, 0), pc.greater(weights, LARGEST_NUMBER)).fill_null(True)
        column.flag(unsound, "the weight, which must be finite and not negative")
        return weights
