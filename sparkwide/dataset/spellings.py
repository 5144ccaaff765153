"""Works out how each column spells its values from the source and the job, before any row is read."""

from collections.abc import Iterable, Sequence

from sparkwide.config import Job
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.sources.derive import named
from sparkwide.sources.source import OpenSource
from sparkwide.values.spelling import Spelling


def spellings_of(
    job: Job, features: Sequence[FeatureSpec], transformed: Iterable[str], source: OpenSource
) -> dict[str, Spelling]:
    """Returns the spelling of each column that the job reads, keyed by the column's name in lower case.

    `transformed` are the columns that the transforms read, and `source` is the job's input after the transforms.
    """
    read = named([*job.outcome_columns, *transformed, *(x for f in features for x in f.columns)], source.columns)
    private = _private_columns(features)
    return {x.lower(): source.spelling_of(x).changed(is_private=x.lower() in private) for x in read}


def _private_columns(features: Sequence[FeatureSpec]) -> set[str]:
    """Returns the hashed columns, whose values must not be stored.

    A member of a hashed cross is private too, as is a column with target statistics, unless another feature reads it
    without hashing.
    """
    hashed = {f.columns[0].lower() for f in features if f.is_hashed and not f.is_cross}
    plain = {x.lower() for f in features if not (f.is_hashed or f.READS_LABELS) for x in f.columns}
    return hashed | ({x.lower() for f in features for x in f.columns} - plain)
