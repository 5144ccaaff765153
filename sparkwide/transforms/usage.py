"""Works out from a job how it uses a column, so that a timeline stores no more of the column than the job needs."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import pyarrow as pa

from sparkwide.config import Feature, Job
from sparkwide.encodings.categorical import Categorical
from sparkwide.encodings.registry import ENCODINGS
from sparkwide.encodings.resolve import matches
from sparkwide.online.lookup import Hashing
from sparkwide.sources.derive import words
from sparkwide.values.spelling import Spelling


@dataclass(frozen=True)
class Usage:
    job: Job

    def reads(self, column: str) -> bool:
        return bool(self._features_of(column)) or column.lower() in self._as_written | self._as_keys | self._described

    def hashing(self, column: str, kind: pa.DataType, like: str | None = None) -> Hashing | None:
        """Returns how to store a private column as hashes, or None if it is not private or its values are needed.

        `like` names the column whose values this one holds a list of.
        """
        readers = [*self._features_of(column), *self._features_of(f"{column}_history")]
        ways = {(f.separator, f.padding, f.normalize) for f in readers}
        ways |= {(None, None, False)} if column.lower() in self._as_keys or not ways else set()
        needs_values = any(not issubclass(ENCODINGS[f.encoding], Categorical) or f.when_scoring for f in readers)
        is_nested = pa.types.is_nested(kind.value_type if pa.types.is_list(kind) and not like else kind)
        if needs_values or len(ways) > 1 or is_nested or column.lower() in self._as_written:
            return None
        if readers and not _is_private(readers) and not (like and _is_private(self._features_of(like))):
            return None
        ((separator, padding, normalize),) = ways
        return Hashing(
            is_bag=bool(like or separator or pa.types.is_list(kind)),
            separator=separator,
            padding=padding,
            normalize=normalize,
            kind=Spelling.of_type(kind).kind,
            like=like,
        )

    def _features_of(self, column: str) -> list[Feature]:
        return [f for f in self.job.features if any(matches(column, name) for name in chain(f.columns, *f.crosses))]

    @cached_property
    def _as_written(self) -> set[str]:
        job = self.job
        scored = job.score.input.keys if job.score and job.score.input else ()
        listed = {*self._described, *(f"{column}_history" for column in self._described)} if job.recommends else set()
        return (
            listed
            | words(job.derive.values())
            | _lower(
                *(job.outcome_columns, job.held_out_keys, scored, job.evaluate.slices, job.split.key),
                [
                    job.group,
                    job.input.time,
                    job.split.column,
                    job.lookup_time,
                    job.history.time if job.history else None,
                ],
                [label.exposure for label in job.every_label],
                [block.values for block in job.features],
                *(aggregate.sum for aggregate in job.aggregate),
            )
        )

    @cached_property
    def _as_keys(self) -> set[str]:
        job = self.job
        return _lower(
            *(x.on for x in job.join), *(x.by for x in job.aggregate), [job.history.user] if job.history else ()
        )

    @cached_property
    def _described(self) -> set[str]:
        history = self.job.history
        return _lower([history.item], history.attributes) if history else set()


def _is_private(readers: list[Feature]) -> bool:
    """A column is private if a feature hashes it alone, or if all its features are hashed crosses."""
    hashing = [f for f in readers if ENCODINGS[f.encoding].is_hashed]
    return any(not f.cross for f in hashing) or 0 < len(hashing) == len(readers)


def _lower(*groups: Iterable[str | None]) -> set[str]:
    return {name.lower() for group in groups for name in group if name}
