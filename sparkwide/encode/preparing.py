"""From a job's raw rows to arranged tokens and an encoder that fits them. Nothing is written but vocabularies."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame

from sparkwide.artifacts.location import Location
from sparkwide.encode import bad_rows, fitting
from sparkwide.encode.arrange import arranged
from sparkwide.encode.measures import Measures, measures
from sparkwide.encode.reading import Reading
from sparkwide.encode.split import CONTENT
from sparkwide.errors import DataError
from sparkwide.features.continuing import continued
from sparkwide.features.layout import lay_out
from sparkwide.features.spec import Encoder
from sparkwide.store.bundle import Bundle
from sparkwide.store.encoded import HELD_OUT, REJECTED
from sparkwide.store.training import check_continuation


def starting_encoder(reading: Reading, parent: Bundle | None) -> Encoder:
    """Before any heavy work, this finds each missing column and each change that a warm start cannot take."""
    encoder = reading.unfitted_encoder()
    if parent:
        encoder = continued(encoder, parent.encoder)
        check_continuation(reading.job, parent)
    lay_out(reading.job, encoder)
    return encoder


def arranged_rows(reading: Reading, encoder: Encoder, parent: Bundle | None) -> DataFrame:
    job = reading.job
    rows = reading.prepared(encoder, strict=not job.input.max_bad_rows)
    if parent and job.train.learn_held_out:
        rows = rows.unionByName(reading.held_out_by(parent.manifest.data.recipe, encoder))
    return arranged(rows.drop(CONTENT), job, reading.partitions)


@contextmanager
def fitted(
    reading: Reading, rows: DataFrame, encoder: Encoder, parent: Bundle | None, folder: Location
) -> Iterator[tuple[Encoder, Measures]]:
    """Spark keeps `rows` for the length of the block, so the source is read once."""
    rows.persist()
    try:
        found = rows.agg(*measures(encoder)).collect()[0].asDict()
        encoder = shaped(reading, encoder, found)
        yield fitting.fit_ids(rows, reading.job, encoder, found, folder, parent.root if parent else None), found
    finally:
        rows.unpersist()


def shaped(reading: Reading, encoder: Encoder, found: Measures) -> Encoder:
    """The encoder with its widths and ranges, once it is clear that the rows can train a model."""
    job = reading.job
    if not found.get("read"):
        advice = "Check `where` and the path" if job.input.where else "Check the path"
        raise DataError(f"{job.input.origin or 'The DataFrame'} has no rows. {advice}.")
    if found[REJECTED] > job.input.max_bad_rows:
        raise bad_rows.too_many(reading.checked(encoder), found[REJECTED], job.input.max_bad_rows)
    read = f"of {found['read']:,} rows read"
    if not found["weight"]:
        problem = "has no weight" if found["train"] else "is empty"
        raise DataError(f"The train split {problem}, {read}. Check [split], [sample] and [label].")
    for split in HELD_OUT:
        if not found[split] and job.split.fraction(split) is None:
            raise DataError(f"The {split} split is empty, {read}. Check split.{split}, or set it to 0.")
    fitting.label_mean(job, found)  # refuses a label with one class
    return fitting.fit_shapes(encoder, found)
