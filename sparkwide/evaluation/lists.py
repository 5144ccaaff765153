"""Judges a retrieval model's lists, and the baselines', against what each user went on to take."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkwide.config import Job, Source
from sparkwide.dataset.catalogue import FOLDER, ITEMS, QUERIES, TAKEN, CatalogueManifest
from sparkwide.dataset.encoded import HELD_OUT, Encoded
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.queries import SLICES, USER, Queries, requests_of
from sparkwide.inference.scoring.outputs import Scorer
from sparkwide.models.bundle import Bundle
from sparkwide.retrieval.recommender import quality_of
from sparkwide.sources.rows import FrameRows
from sparkwide.sources.source import OpenSource
from sparkwide.spark import sql
from sparkwide.spark.arrow import map_batches
from sparkwide.storage.location import Location
from sparkwide.tasks.retrieval import BASELINES, Retrieval
from sparkwide.transforms.context import Remembered
from sparkwide.values.column import Columns
from sparkwide.values.lists import lists_of

_QUALITY = pa.struct({"ndcg": pa.float64(), "recall": pa.float64()})
_JUDGED = dict.fromkeys(("prediction", *BASELINES), _QUALITY)
_COUNTED = {"label": "1D", "weight": "1D"}


@dataclass(frozen=True)
class _Judge:
    scorer: Scorer
    k: int
    moment: float

    def __call__(self, queries: pa.RecordBatch, taken: pa.Array) -> dict[str, pa.Array]:
        recommender, asked = self.scorer.predictor.recommender, self.scorer.predictor.asked(queries)
        blend, cut, wanted = recommender.manifest.blend, recommender.cut_at(self.moment), recommender.pairs_of(taken)
        blends = {"prediction": blend} | {name: blend.baseline(name) for name in BASELINES}
        lists = {name: recommender.top(asked, self.k, cut=cut, blend=own) for name, own in blends.items()}
        own = lists["prediction"]
        listed = lists_of(np.bincount(own.rows, minlength=len(queries)), pa.array(own.items, pa.int64()))
        return {name: quality_of(x, wanted, len(queries), self.k) for name, x in lists.items()} | {"listed": listed}


def judge_held_out(spark: SparkSession, job: Job, encoded: Encoded, bundle: Bundle, folder: Location) -> DataFrame:
    """Judges a list for each user of each held-out split, saves the result in `folder`, and returns it."""
    catalogue = CatalogueManifest.find(encoded.root / FOLDER)
    assert catalogue

    def of_split(split: str) -> DataFrame:
        queries = spark.read.parquet((encoded.root / QUERIES / split).for_spark_reader)
        judge, slices = (
            _Judge(Scorer.of(bundle), job.evaluate.k, catalogue.cuts[split]),
            [x for x in queries.columns if x.startswith(SLICES)],
        )
        schema = pa.schema(_JUDGED | {"listed": pa.list_(pa.int64())} | dict.fromkeys(slices, pa.string()))

        def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in filter(len, batches):
                yield pa.record_batch(judge(batch, batch[TAKEN]) | {x: batch[x] for x in slices}).cast(schema)

        added = {"split": sql.literal(split), SLICES: f"CAST(array({', '.join(slices)}) AS ARRAY<STRING>)"}
        return sql.select(map_batches(queries, each, queries.columns, schema), added | _COUNTED, keep=True)

    judged = reduce(DataFrame.unionByName, (of_split(split) for split in HELD_OUT if encoded.rows(split)))
    judged.write.parquet(folder.for_spark)
    return spark.read.schema(judged.schema).parquet(folder.for_spark_reader)


def coverage(judged: DataFrame, bundle: Bundle) -> dict[str, float]:
    """Returns, by split, the share of the catalogue that is in some user's list."""
    with (bundle.root / FOLDER / ITEMS).open() as file:
        size = pq.read_metadata(file).num_rows
    listed = judged.select("split", F.explode("listed").alias("item")).groupBy("split").agg(F.count_distinct("item"))
    return {split: count / size for split, count in listed.collect()}


def judge_side_by_side(events: DataFrame, plan: Plan, moment: float, models: Mapping[str, Bundle]) -> DataFrame:
    """Judges each model's list for the users of some held-out events. The baselines are those of the first model."""

    def of_model(name: str, bundle: Bundle) -> DataFrame:
        catalogue, scorer = CatalogueManifest.find(bundle.root / FOLDER), Scorer.of(bundle, strict=False)
        assert catalogue
        context = replace(plan.whole_context, model=Remembered(bundle.encoder, bundle.root))
        requests = requests_of(OpenSource(Source(), FrameRows(events)), bundle.encoder, context, moment)
        judge = _Judge(scorer, Retrieval().k, moment)

        def judged(queries: pa.RecordBatch, requests: Columns) -> Mapping[str, pa.Array]:
            return judge(queries, requests.arrays[TAKEN]) | {USER: requests.arrays[USER]}

        queries = Queries.of(requests, bundle.encoder, context, catalogue.day)
        rows = queries.map(judged, lambda: scorer.predictor.vocabularies, pa.schema(_JUDGED | {USER: pa.int64()}))
        return rows.withColumnRenamed("prediction", name).drop(*BASELINES if name != next(iter(models)) else ())

    both = reduce(lambda first, other: first.join(other, USER), (of_model(*pair) for pair in models.items()))
    return sql.select(both, _COUNTED, keep=True)
