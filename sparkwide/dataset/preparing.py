"""From a job's raw rows to arranged tokens and an encoder that fits them. Nothing is written but vocabularies."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame

from sparkwide.dataset import bad_rows, fitting
from sparkwide.dataset.arrange import arranged
from sparkwide.dataset.encoded import HELD_OUT, REJECTED
from sparkwide.dataset.measures import Measures, measures
from sparkwide.dataset.parent import Parent
from sparkwide.dataset.reading import Reading
from sparkwide.dataset.split import CONTENT
from sparkwide.encodings.continuing import continued
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import DataError
from sparkwide.storage.location import Location


def starting_encoder(reading: Reading, parent: Parent | None) -> Encoder:
    """Before any heavy work, this finds each missing column and each change that a warm start cannot take."""
    encoder = reading.unfitted_encoder()
    if parent:
        encoder = continued(encoder, parent.manifest.encoder)
    return encoder


def arranged_rows(reading: Reading, encoder: Encoder, parent: Parent | None) -> DataFrame:
    job = reading.job
    rows = reading.prepared(encoder, strict=not job.input.max_bad_rows)
    if parent and job.train.learn_held_out:
        rows = rows.unionByName(reading.held_out_by(parent.manifest.data.recipe, encoder))
    return arranged(rows.drop(CONTENT), job, reading.partitions)


@contextmanager
def fitted(
    reading: Reading, rows: DataFrame, encoder: Encoder, parent: Parent | None, folder: Location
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
