"""Gives a batch of raw rows their splits, labels, weights and tokens, inside a Spark task."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.config import Job
from sparkwide.dataset import late_labels
from sparkwide.dataset.encoded import DESTINATIONS, DROPPED, HELD_OUT, MISTIMED, REJECTED
from sparkwide.dataset.funnel import Funnel
from sparkwide.dataset.key_columns import ARRIVAL, LABEL_HASH, MOMENT, PERIOD, ROW_HASHES
from sparkwide.dataset.outcomes import Outcome, Outcomes
from sparkwide.dataset.split import Splitter, own_hashes
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import Arrays
from sparkwide.sources.clock import Clock
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import HIDDEN, columns_for, visible
from sparkwide.values import mixing
from sparkwide.values.column import Columns

DESTINATION, CONTENT = "_sparkwide_destination", "_sparkwide_content"


class Prepared(NamedTuple):
    """A batch of raw rows, together with what a `Preparer` has worked out for them."""

    columns: Columns
    destinations: np.ndarray
    """Each row's index in DESTINATIONS."""
    content: np.ndarray
    outcomes: list[Outcome]
    tokens: dict[str, pa.Array]
    """The features' tokens, along with the labels and their weights. A label that does not count is null."""


@dataclass(frozen=True)
class Preparer:
    """Turns a batch of raw rows into a `Prepared` batch when it is called."""

    job: Job
    encoder: Encoder
    destination: str | Splitter
    """The destination of all these rows, or the splitter that chooses one for each row."""
    content: Sequence[str]
    passthrough: Sequence[str]
    """The raw columns that scoring and evaluation need from a held-out row, besides its features."""
    funnel: Funnel
    splitter: Splitter | None = None
    """The splitter that gives the rows their PERIOD, if they need one."""
    clocks: Sequence[Clock] = ()
    """The job's columns of times. The first says when a row happened."""
    recognized_by: Sequence[Sequence[str]] = ()
    """The columns of each of `ROW_HASHES`, if the rows are to be recognized on other days."""

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes.of(self.job, self.encoder)

    def labelled(self, batch: pa.RecordBatch) -> Prepared:
        """Gives the rows their splits and reads their labels, but makes no tokens."""
        columns, destination = columns_for(self.encoder, batch, fitting=True), self.destination
        content = columns.digest(self.content)
        destinations = (
            np.full(len(batch), DESTINATIONS.index(destination), np.int8)
            if isinstance(destination, str)
            else destination(columns, content)
        )
        return Prepared(columns, destinations, content, self.outcomes(columns), {})

    def __call__(self, batch: pa.RecordBatch) -> Prepared:
        job, (columns, destinations, content, outcomes, _) = self.job, self.labelled(batch)
        held_out = np.isin(destinations, [DESTINATIONS.index(split) for split in HELD_OUT])
        tokens = self._stored_outcomes(columns, self.funnel(outcomes, destinations), held_out)
        teaches = np.any([np.asarray(tokens[t.stored].is_valid()) for t in self.encoder.targets], axis=0)
        tokens |= self.encoder.tokens(columns, in_training=~held_out)
        if self.splitter and job.is_judged_on_later_rows and not job.split.column:
            tokens[PERIOD] = pa.array(self.clocks[0].moments(columns))
        elif self.splitter:
            tokens[PERIOD] = pa.array(self.splitter.period_draws(columns, content))
        if self.recognized_by:
            hashes = [*map(columns.digest, self.recognized_by), self.outcomes.digest(columns, outcomes)]
            tokens |= {x: pa.array(y.view(np.int64)) for x, y in zip((*ROW_HASHES, LABEL_HASH), hashes, strict=True)}
        times, is_absurd = self._times(columns, tokens)
        # Held-out rows are sampled by their content, so that the same rows can be found again.
        # Training rows are sampled later, when they are shuffled.
        for split in (split for split in HELD_OUT if getattr(job.sample, split) < 1):
            draws = mixing.uniform(mixing.mixed([own_hashes(columns, content)] * 2, len(batch), job.seed))
            destinations[(destinations == DESTINATIONS.index(split)) & (draws >= getattr(job.sample, split))] = (
                DESTINATIONS.index(DROPPED)
            )
        destinations[~(held_out | teaches)] = DESTINATIONS.index(DROPPED)
        destinations[is_absurd] = DESTINATIONS.index(MISTIMED)
        destinations[~columns.checks.is_valid] = DESTINATIONS.index(REJECTED)
        return Prepared(columns, destinations, content, outcomes, tokens | times)

    def _times(self, columns: Columns, tokens: Arrays) -> tuple[dict[str, pa.Array], np.ndarray]:
        """Returns the columns MOMENT and ARRIVAL as far as the job has them, and which rows have an absurd time."""
        if not self.clocks:
            return {}, np.zeros(len(columns), bool)
        clock, *others = self.clocks
        times = {MOMENT: clock.moments(columns)}
        for target in self.encoder.targets:
            if target.time:
                is_positive = np.asarray(pc.equal(tokens[target.stored], 1).fill_null(False))
                times[ARRIVAL] = np.maximum(clock.arrivals(columns, target.time, is_positive), times[MOMENT])
        absurd = [clock.is_absurd(*times.values()), *(x.is_absurd(x.moments(columns)) for x in others)]
        return {name: pa.array(x, from_pandas=True) for name, x in times.items()}, np.any(absurd, axis=0)

    def order(self, batch: pa.RecordBatch, prepared: Prepared) -> np.ndarray:
        """Returns a hash of everything that each row holds, by which the rows are shuffled.

        The hash depends only on the row, so a retried task shuffles in the same way. A label that does not count is
        left out of it, except in test rows, whose keys come back with their predictions.
        """
        columns, is_test = prepared.columns, prepared.destinations == DESTINATIONS.index("test")
        digests = {name: columns[name].digest() for name in visible(batch.schema.names) if name not in self.content}
        for label, outcome in zip(self.job.every_label, prepared.outcomes, strict=True):
            name = columns.spelled(label.column)
            digests[name] = np.where(outcome.is_known | is_test, digests[name], mixing.MISSING)
        rest = mixing.mixed((digests[name] for name in sorted(digests, key=str.lower)), len(batch))
        own = mixing.mixed([prepared.content, rest], len(batch), self.job.seed)
        return self.encoder.batching.shuffle_keys(own, prepared.tokens)

    @property
    def findings_schema(self) -> pa.Schema:
        kinds = dict.fromkeys(self.encoder.judged_columns, "double") | dict.fromkeys(
            self.encoder.batching.COLUMNS, "int64"
        )
        outcomes = {HIDDEN + name: kind for name, kind in kinds.items()}
        return pa.schema({DESTINATION: "string", CONTENT: "int64", PROBLEM: "string"} | outcomes)

    def findings(self, batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
        """Returns columns by which Spark can filter raw rows and evaluate a model on them.

        They hold each row's destination, content hash and problem, and `Encoder.judged_columns` with the prefix HIDDEN.
        """
        prepared = self(batch)
        tokens = prepared.tokens | {t.stored: t.encode(prepared.tokens[t.stored]) for t in self.encoder.targets}
        tokens |= late_labels.as_known(self.encoder, tokens)
        for clock in self.clocks[:1]:
            is_mistimed = prepared.destinations == DESTINATIONS.index(MISTIMED)
            prepared.columns[clock.column].flag(is_mistimed, "and its times lie implausibly far from the other rows'")
        return {
            DESTINATION: pa.array(DESTINATIONS).take(prepared.destinations),
            CONTENT: pa.array(prepared.content.view(np.int64)),
            PROBLEM: prepared.columns.checks.as_array(),
        } | {HIDDEN + name: tokens[stored] for name, stored in self.encoder.judged_columns.items()}

    def _stored_outcomes(
        self, columns: Columns, outcomes: Sequence[Outcome], held_out: np.ndarray
    ) -> dict[str, pa.Array]:
        job, found = self.job, dict[str, pa.Array]()
        for target, outcome in zip(self.encoder.targets, outcomes, strict=True):
            weights = outcome.weights * outcome.is_known
            if job.sample.source_negatives < 1:  # Held-out negatives also stand for those that the source left out.
                stand_ins = held_out & np.asarray(pc.equal(outcome.labels, 0).fill_null(False))
                weights = np.where(stand_ins, weights / job.sample.source_negatives, weights)
            found[target.stored] = pc.if_else(weights > 0, outcome.labels, None)
            found[target.stored_weight] = pa.array(weights)
        return found | self.encoder.batching.tokens(columns, job.label_group, job.seed)
