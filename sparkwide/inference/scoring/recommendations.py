"""Makes a retrieval model's rows to write: each user's best items, for the log's users or those of `[score.input]`."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from sparkwide import transforms
from sparkwide.config import Job, Score, Source
from sparkwide.dataset.bad_rows import Checked, stop_at_the_first
from sparkwide.dataset.batch import Block
from sparkwide.dataset.catalogue import FOLDER, ITEMS, KEY
from sparkwide.dataset.cataloguing import item_tables
from sparkwide.dataset.profile import tally
from sparkwide.dataset.queries import Queries, requests_of
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import DataError, JobError, NoRows
from sparkwide.inference.scoring.columns import RANK, SEARCH_RECALL
from sparkwide.inference.scoring.inputs import Scored, context_for, digest_of, open_for_scoring
from sparkwide.inference.scoring.outputs import OUTPUTS, Scorer, Tallies
from sparkwide.models.bundle import Bundle
from sparkwide.retrieval.recommender import RecommenderManifest, ranks_of
from sparkwide.sources.derive import Kind, derived, mentioned, named
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import FrameRows, columns_for
from sparkwide.sources.source import OpenSource
from sparkwide.spark import sql
from sparkwide.spark.arrow import with_columns
from sparkwide.storage.fingerprints import fingerprint
from sparkwide.transforms import Context
from sparkwide.transforms.history import events_of, history_among
from sparkwide.values.column import Columns
from sparkwide.values.types import plain, plain_type

_MEASURED_SHARE = 256  # One user in this many is also searched exactly, to measure the index's recall.


def of_users(
    spark: SparkSession, job: Job, bundle: Bundle, source: Source, frame: DataFrame | None, tallies: Tallies | None
) -> Scored:
    settings, encoder, context = job.score or Score(), bundle.encoder, context_for(spark, job, bundle, frame)
    manifest, steps = RecommenderManifest.find(bundle.root / FOLDER), transforms.of_model(encoder)
    assert manifest
    user = history_among(steps).settings.user
    if settings.input:
        opened = requests = open_for_scoring(spark, job, encoder, source)
        keys = [
            find_column(x, opened.columns, "score.input.keys")
            for x in source.keys
            if "keys" in settings.input.model_fields_set
        ]
    elif context.logs:
        opened, keys, timeline = context.logs[0], [], events_of(steps, context)
        events = transforms.for_scoring(steps[:1], opened, context, list(steps[0].makes))
        requests = requests_of(
            events, encoder, context, np.nextafter(timeline.manifest.end or 0, np.inf).item(), newest=True
        )
    else:
        raise NoRows("There is nobody to recommend for. Name the event log in [input], or the users in [score.input].")
    queries = Queries.of(requests, encoder, context, manifest.day, [*keys, user])
    keys = list(dict.fromkeys([*keys, *named([user], queries.rows.schema.names)]))
    eligible = _eligible(context, bundle, manifest.item, settings.where) if settings.where else None
    lister = _Lister(
        Scorer.of(bundle, strict=not source.max_bad_rows, tallies=tallies), keys, settings.top or 10, eligible
    )
    with (bundle.root / FOLDER / ITEMS).open() as file:
        item = pq.read_schema(file).field(manifest.item)
    added = {RANK: pa.int32(), OUTPUTS: pa.float64(), SEARCH_RECALL: pa.float64(), PROBLEM: pa.string()}
    own = [(field.name, plain_type(field.type)) for field in (*map(queries.rows.schema.field, keys), item)]

    def check(source: OpenSource) -> DataFrame:
        found = Queries.of(source, encoder, context, manifest.day)
        asker, scorer = found.asker, lister.scorer

        def problems(batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
            asker(columns := columns_for(encoder, batch), scorer.predictor.vocabularies)
            return {PROBLEM: columns.checks.as_array()}

        return with_columns(found.rows.frame, problems, pa.schema({PROBLEM: pa.string()}))

    versions = [
        opened.version,
        *context.versions.values(),
        *(x.manifest.fingerprint for x in context.timelines.values()),
    ]
    return Scored(
        queries.map(lister, lambda: lister.scorer.predictor.vocabularies, pa.schema([*own, *added.items()])),
        [*keys, manifest.item],
        fingerprint(source, settings.where, eligible and eligible.hex(), *versions) if all(versions) else None,
        lambda: digest_of(transforms.for_scoring(steps[:1], opened, context, ()).rows, opened.columns),
        (Checked(opened, check),) if settings.input else (),
    )


def _eligible(context: Context, bundle: Bundle, item: str, where: str) -> bytes:
    """Returns a bit for each item of the catalogue, which is set if the item tables, as they are now, meet `where`."""
    items = context.spark.read.parquet((bundle.root / FOLDER / ITEMS).for_spark_reader).select(KEY, sql.name(item))
    types: dict[str, Kind] = {}
    for side, rows in item_tables(context, item):
        read = [column for column in mentioned([where], side.columns) if not named([column], items.columns)]
        items = items.join(rows.select(KEY, *map(sql.name, read)), KEY, "left")
        types |= {column: side.kind_of(column) for column in read}
    try:
        met = derived(FrameRows.of(items).frame, {"met": where}, types).selectExpr(KEY, "met IS TRUE AS met")
    except JobError as error:
        raise JobError(str(error).replace("derive.met", "score.where")) from None
    marks = sql.collect_arrow(met).sort_by(KEY)["met"]
    if not np.any(marks):
        raise DataError("No item meets score.where, so nothing is recommended. Check it and the item table.")
    return np.packbits(marks.to_numpy()).tobytes()


@dataclass(frozen=True)
class _Lister:
    scorer: Scorer
    keys: list[str]
    k: int
    eligible: bytes | None

    def __call__(self, queries: pa.RecordBatch, requests: Columns) -> Mapping[str, pa.Array]:
        predictor, checks = self.scorer.predictor, requests.checks
        if self.scorer.strict:
            stop_at_the_first(checks)
        recommender, valid, bad = predictor.recommender, np.flatnonzero(checks.is_valid), list(checks.problems)
        bits = np.unpackbits(np.frombuffer(self.eligible or b"", np.uint8))
        eligible = bits[: len(recommender.keys)] > 0 if self.eligible else None
        asked = predictor.asked(queries := queries.take(valid))
        if self.scorer.tallies is not None:
            self.scorer.tallies.add(tally(predictor.encoder, Block.of(predictor.encoder, queries)))
        lists, recalls = recommender.top(asked, self.k, eligible=eligible), np.full(0, np.nan)
        if recommender.index:
            measured = np.arange(0, len(valid), _MEASURED_SHARE)
            recalls = np.full(len(lists.rows), recommender.recall(asked.part(measured), self.k, eligible=eligible))
        rows = np.append(valid[lists.rows], bad).astype(int)

        def padded(values: np.ndarray | pa.Array) -> pa.Array:
            values = values if isinstance(values, pa.Array) else pa.array(values)
            return pa.concat_arrays([values, pa.nulls(len(rows) - len(values), values.type)])

        return {key: plain(requests.arrays[key]).take(rows) for key in self.keys} | {
            recommender.manifest.item: padded(recommender.values.take(lists.items)),
            RANK: padded(ranks_of(lists)),
            OUTPUTS: padded(lists.values),
            SEARCH_RECALL: padded(recalls),
            PROBLEM: checks.as_array().take(rows),
        }
