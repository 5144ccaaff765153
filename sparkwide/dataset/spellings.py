"""Works out how each column spells its values from the source and the job, before any row is read."""

from collections.abc import Iterable, Sequence

import pyarrow as pa

from sparkwide.config import Job
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.sources.source import OpenSource
from sparkwide.values.spelling import Spelling


def spellings_of(
    job: Job, features: Sequence[FeatureSpec], in_sql: Iterable[str], source: OpenSource, schema: pa.Schema
) -> dict[str, Spelling]:
    """Returns the spelling of each column that the job reads, keyed by the column's name in lower case.

    `schema` has the source's columns and the derived ones.
    """
    read = {x.lower() for x in (*job.outcome_columns, *in_sql, *(x for f in features for x in f.columns))}
    csv = source.files if source.files and source.files.format == "csv" else None
    delimiter = csv.dialect.get("delimiter", "") if csv else ""
    private, own_columns, spellings = _private_columns(features), set(source.columns), {}
    for field in (field for field in schema if field.name.lower() in read):
        name = field.name.lower()
        spellings[name] = Spelling.of_type(field.type).changed(is_private=name in private)
        if field.name in own_columns:
            spellings[name] = spellings[name].changed(
                missing=job.input.missing,
                is_csv=bool(csv),
                is_trimmed=len(delimiter) > 1 and " " in delimiter,
                decimal=csv.decimal_marks.get(name) if csv else None,
            )
    return spellings


def _private_columns(features: Sequence[FeatureSpec]) -> set[str]:
    """Returns the hashed columns, whose values must not be stored.

    A member of a hashed cross is private too, unless another feature reads it without hashing.
    """
    hashed = {f.columns[0].lower() for f in features if f.is_hashed and not f.is_cross}
    members = {x.lower() for f in features if f.is_hashed for x in f.columns}
    return hashed | (members - {x.lower() for f in features if not f.is_hashed for x in f.columns})
