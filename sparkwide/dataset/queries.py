"""Makes a query for each user of some events, for evaluation, the gate and scoring."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide import transforms
from sparkwide.config import Source
from sparkwide.dataset.catalogue import QUERIES, TAKEN, Asker, CatalogueManifest, side_columns
from sparkwide.dataset.encoded import HELD_OUT, Encoded
from sparkwide.dataset.plan import Plan
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.online.history import History
from sparkwide.online.lookup import AS_OF
from sparkwide.sources.derive import named
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.rows import FrameRows, Rows, columns_for
from sparkwide.sources.source import OpenSource
from sparkwide.spark import sql
from sparkwide.storage.location import Location
from sparkwide.transforms import Context
from sparkwide.transforms.extending import ExtendedRows, Extension
from sparkwide.transforms.history import events_of, history_among
from sparkwide.values.column import Columns

USER, SLICES = "_sparkwide_user", "slices"
_ORDER, _ITEM, _ROW = "_sparkwide_order", "_sparkwide_item", "_sparkwide_request"
_AT_ONCE = 2048


def requests_of(
    events: OpenSource,
    encoder: Encoder,
    context: Context,
    moment: float,
    *,
    newest: bool = False,
    also: Sequence[str] = (),
) -> OpenSource:
    """Returns a request for each user, as of `moment`, with the items of all the user's events in TAKEN.

    Its other columns come from the user's first event or, with `newest`, from the last.
    """
    steps = transforms.of_model(encoder)
    history = history_among(steps)
    settings, timing = history.settings, history.timing
    assert timing
    made = [name for step in steps for name in step.makes if not step.makes[name]]
    read = [*transforms.inputs_of(steps, side_columns(encoder, of_item=False)), settings.user]
    kept = [column for column in named([*read, *also], events.columns) if column in also or column not in made]

    def keyed(columns: Columns) -> Mapping[str, pa.Array]:
        user, item = columns[settings.user].keys(), columns[settings.item].keys()
        return {USER: user, _ITEM: item, _ORDER: pa.array(timing.moments(columns))}

    reads = [find_column(column, events.columns, "history") for column in (settings.user, settings.item, settings.time)]
    rows = ExtendedRows.of(events.rows, Extension(keyed, reads, context.spellings(events, reads))).frame
    rows = rows.where(f"{PROBLEM} IS NULL AND {USER} IS NOT NULL AND {_ITEM} IS NOT NULL")
    chosen = f"{'max' if newest else 'min'}_by({sql.struct(kept)}, struct({_ORDER}, {_ITEM}))"
    users = rows.groupBy(USER).agg(
        *sql.aliased(**{_ROW: chosen, TAKEN: "array()" if newest else f"collect_set({_ITEM})"})
    )
    users = users.selectExpr(USER, f"CAST({TAKEN} AS ARRAY<BIGINT>) AS {TAKEN}", f"{_ROW}.*").withColumn(
        AS_OF, F.lit(moment)
    )
    return OpenSource(Source(), FrameRows.of(users), made=frozenset(events.made))


@dataclass(frozen=True)
class Queries:
    """Requests, completed with all that the user's tower reads, and the function that encodes them."""

    rows: Rows
    asker: Asker

    @classmethod
    def of(
        cls, requests: OpenSource, encoder: Encoder, context: Context, day: float, keys: Sequence[str] = ()
    ) -> "Queries":
        steps, wanted = transforms.of_model(encoder), side_columns(encoder, of_item=False)
        history, timeline = history_among(steps), None
        if not named([f"{history.settings.item}_history"], requests.columns):
            timeline = events_of(steps, context)
        rows = transforms.for_scoring(steps, requests, context, [*wanted, *keys]).rows
        for column in wanted:
            find_column(column, rows.schema.names, "The users to recommend for")
        return cls(rows, Asker(encoder, History.model_validate(history.model_dump()), timeline, day))

    def map(
        self,
        function: Callable[[pa.RecordBatch, Columns], Mapping[str, pa.Array]],
        vocabularies: Callable[[], Vocabularies],
        output: pa.Schema,
    ) -> DataFrame:
        """Calls `function` in Spark's tasks with each batch of queries, and with the requests that it was made from."""
        asker = self.asker

        def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            own = vocabularies()
            for batch in (
                whole[start : start + _AT_ONCE] for whole in batches for start in range(0, len(whole), _AT_ONCE)
            ):
                columns = columns_for(asker.encoder, batch)
                found = function(asker(columns, own), columns)
                yield pa.record_batch({field.name: found[field.name].cast(field.type) for field in output})

        return self.rows.map(each, self.rows.schema.names, output)


def write_queries(plan: Plan, encoded: Encoded, catalogue: CatalogueManifest, selected: Location | None) -> None:
    """Writes the queries of each held-out split, as of its start, in an order that their users' hashes decide."""
    encoder, root, slices = encoded.encoder, encoded.root, plan.job.evaluate.slices

    def stored(queries: pa.RecordBatch, requests: Columns) -> Mapping[str, pa.Array]:
        own = {f"{SLICES}{place}": requests[name].literal_texts() for place, name in enumerate(slices)}
        return dict(zip(queries.schema.names, queries.columns, strict=True)) | own | {TAKEN: requests.arrays[TAKEN]}

    for split in (split for split in HELD_OUT if encoded.rows(split)):
        events = OpenSource(Source(), FrameRows(plan.replay(encoder, split, selected)))
        requests = requests_of(events, encoder, plan.context, catalogue.cuts[split], also=named(slices, events.columns))
        requests = requests.holding(requests.rows.frame.sortWithinPartitions(USER))
        queries = Queries.of(requests, encoder, plan.context, catalogue.day)
        nothing = columns_for(encoder, pa.RecordBatch.from_pylist([], queries.rows.schema))
        schema = pa.record_batch(stored(queries.asker(nothing, Vocabularies({})), nothing)).schema
        rows = queries.map(stored, lambda: encoder.open_vocabularies(root), schema)
        rows.write.parquet((root / QUERIES / split).for_spark)
