"""Writes encoded rows in the formats of other trainers: LibSVM, TFRecord and HugeCTR."""

from typing import Any, ClassVar

from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Job
from sparkwide.dataset.encoded import SPLITS
from sparkwide.dataset.parquet import read_split
from sparkwide.dataset.sparse import matrix_order
from sparkwide.dataset.stage import encode
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import PADDING, FeatureSpec
from sparkwide.errors import JobError
from sparkwide.progress import log
from sparkwide.sources import formats
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.publishing import check_target, publishing
from sparkwide.tasks import TASKS


class Conversion(Manifest):
    FILE: ClassVar[str] = "_manifest.json"

    format: str
    rows: dict[str, int]
    features: list[dict[str, Any]]
    """For each feature, its name, its first index in a LibSVM line or a TFRecord, and its number of indices."""


def convert(spark: SparkSession, job: Job, to: str, output: str) -> None:
    root = Location.of(output)
    if len(job.labels) > 1 or TASKS[job.label.objective].BATCHING.COLUMNS:
        raise JobError("convert writes one label and no groups, so it takes neither [[labels]] nor a ranking.")
    check_target(root, Conversion.FILE)
    encoded = encode(spark, job)
    encoder, splits = encoded.encoder, [split for split in SPLITS if encoded.rows(split)]
    with publishing(root, Conversion.FILE) as draft:
        for split in splits:
            rows = read_split(spark, encoded, split).frame
            if to == "hugectr":
                _write_slots(rows, encoder, draft / split, root / split)
            else:
                (formats.write_libsvm if to == "libsvm" else formats.write_tfrecord)(
                    _sparse(rows, encoder), draft / split
                )
        features = [{"name": f.name, "first": first, "inputs": f.inputs} for f, first in _first_indices(encoder)]
        Conversion(format=to, rows={split: encoded.rows(split) for split in splits}, features=features).write(draft)
    log.info("convert: %s as %s in %s", ", ".join(splits), to, root)


def _first_indices(encoder: Encoder) -> list[tuple[FeatureSpec, int]]:
    features = matrix_order(encoder)
    return [(feature, 1 + sum(f.inputs for f in features[:index])) for index, feature in enumerate(features)]


def _sparse(rows: DataFrame, encoder: Encoder) -> DataFrame:
    """Returns each row as a label with sparse indices and values.

    Indices ascend from 1, the values of a repeated index are summed, and zeros are left out.
    """

    def entries(feature: FeatureSpec, first: int) -> str:
        def entry(local: str, value: str) -> str:
            index = f"if({local} BETWEEN 0 AND {feature.inputs - 1}, {first}L + {local}, NULL)"
            return f"named_struct('id', {index}, 'value', CAST({value} AS FLOAT))"

        column = feature.stored
        if feature.kind == "vector":
            return f"transform({column}, (x, i) -> {entry('i', 'x')})"
        if not feature.is_list:
            return f"array({entry('0', column) if feature.kind == 'number' else entry(column, '1')})"
        weight = f"{feature.stored_values}[i]" if feature.stored_values else "1"
        summed = f"aggregate(transform({column}, (y, i) -> if(y = x, {weight}, 0)), 0D, (sum, part) -> sum + part)"
        return f"transform(array_sort(array_distinct({column})), x -> {entry('x', summed)})"

    joined = ", ".join(entries(feature, first) for feature, first in _first_indices(encoder))
    rows = rows.selectExpr(
        encoder.target.stored, f"filter(concat({joined}), e -> e.id IS NOT NULL AND nanvl(e.value, 0) != 0) AS entries"
    )
    return rows.selectExpr(encoder.target.stored, "entries.id AS ids", "entries.value AS values")


def _write_slots(rows: DataFrame, encoder: Encoder, folder: Location, final: Location) -> None:
    """Writes the rows for HugeCTR, with a slot for each single id and for each position in a bag.

    Slots that share ids lie side by side, and only the last of them has a size.
    """
    slots: dict[str, str] = {}
    sizes: list[int] = []
    categorical = [feature for feature in encoder.features if feature.has_ids]
    for owner in (feature for feature in categorical if feature.owner == feature.name):
        for feature in [*(f for f in categorical if f.share == owner.name), owner]:
            if feature.is_list:
                slots |= {
                    f"{feature.stored}_{i}": f"coalesce(get({feature.stored}, {i}), {PADDING})"
                    for i in range((feature.share and feature.max_length) or feature.width)
                }
            else:
                slots[feature.stored] = feature.stored
        sizes += [0] * (len(slots) - len(sizes) - 1) + [owner.size]
    numbers = {feature.stored: f"nanvl({feature.stored}, 0F)" for feature in encoder.numbers}
    numbers |= {f"{f.stored}_{i}": f"nanvl({f.stored}[{i}], 0F)" for f in encoder.vectors for i in range(f.width)}
    frame = rows.selectExpr(encoder.target.stored, *(f"{value} AS {name}" for name, value in (numbers | slots).items()))
    formats.write_hugectr(
        frame,
        folder,
        final=final,
        labels=[encoder.target.stored],
        conts=list(numbers),
        cats=list(slots),
        slot_sizes=sizes,
    )
