"""Raw rows to a model's outputs: the derived columns and tokens in Spark, and the rest in the bundle."""

from collections.abc import Iterable

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkwide.dataset.bad_rows import stopping
from sparkwide.dataset.projection import Projection
from sparkwide.dataset.tokens import tokens
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import JobError
from sparkwide.inference.scoring import udf
from sparkwide.models.bundle import Bundle
from sparkwide.sources.derive import derived, mentioned
from sparkwide.sources.formats import PROBLEM
from sparkwide.sources.source import visible
from sparkwide.spark import session, sql

PREDICTION, PROBABILITIES, MODEL_ID = "prediction", "probabilities", "model_id"
OUTPUTS = "_sparkwide_outputs"


def transform(bundle: Bundle, frame: DataFrame, column: str = PREDICTION) -> DataFrame:
    """Adds `column`, and leaves the others as they are. It runs no job, so the frame may be a stream."""
    if column.lower() in map(str.lower, frame.columns):
        raise JobError(f"The rows already have a column {column!r}. Rename it, or give the prediction another name.")
    with session.settings(frame.sparkSession, udf.SETTINGS):  # for parsing; the rows run under the user's own
        # Deriving may replace a column of the user's.
        kept = {f"_sparkwide_kept_{index}": name for index, name in enumerate(frame.columns)}
        rows = sql.select(
            frame,
            {hidden: sql.name(name) for hidden, name in kept.items()} | {PROBLEM: "CAST(NULL AS STRING)"},
            keep=True,
        )
        scored = with_outputs(bundle, with_derived(bundle.encoder, rows), strict=True)
        restored = [F.col(hidden).alias(name) for hidden, name in kept.items()]
        return scored.select(*restored, udf.prediction_of(bundle.encoder, F.col(OUTPUTS)).alias(column))


def with_derived(
    encoder: Encoder,
    rows: DataFrame,
    also: Iterable[str | None] = (),
    where: str | None = None,
    partition_columns: Iterable[str] = (),
) -> DataFrame:
    """Derives what the features and `also` need, and so not the label. Where the inputs of a derived column
    are absent, the column itself must be there.
    """
    have = {column.lower() for column in rows.columns}
    wanted = {
        name.lower()
        for name in (*encoder.input_columns, *also, *mentioned([where], encoder.derive))
        if name and name not in encoder.fixed
    }
    needed: dict[str, str] = {}
    for name, expression in reversed(encoder.derive.items()):
        inputs = {column.lower() for column in mentioned([expression], encoder.types)}
        if name.lower() in wanted and (inputs <= have or name.lower() not in have):
            needed = {name: expression} | needed
            wanted |= {column.lower() for column in mentioned([expression], encoder.derive)}
    used = mentioned(needed.values(), encoder.types)
    types = {find_column(column, visible(rows), "The model's [derive]"): encoder.types[column] for column in used}
    types |= {column: encoder.types[column] for column in mentioned([where], visible(rows)) if column in encoder.types}
    return derived(rows, needed, types, where, set(partition_columns))


def checked_tokens(encoder: Encoder, rows: DataFrame) -> tuple[Projection, dict[str, str]]:
    projection = Projection(rows)
    return projection, tokens(projection, encoder)


def with_outputs(
    bundle: Bundle, rows: DataFrame, *, strict: bool, explained: bool = True, tallies: udf.Tallies | None = None
) -> DataFrame:
    """Adds OUTPUTS to rows that have their derived columns. A bad row fails its task, or else gets null."""
    encoder = bundle.encoder
    projection, found = checked_tokens(encoder, rows)
    problem = projection.problem(explained=explained, reaction=stopping if strict else str)
    hidden = {column: f"_sparkwide_token_{column}" for column in found}
    rows = projection.select({hidden[column]: token for column, token in found.items()} | {PROBLEM: problem}, keep=True)
    # Only these can hold something that the model refuses. Each also makes Spark work out the problem first.
    guarded = {
        column: f"if({PROBLEM} IS NULL, {hidden[column]}, {'array()' if feature.is_bag else 'NULL'})"
        for feature in [f for f in encoder.features if f.encoding == "ids" or f.is_bag] or encoder.features[:1]
        for column in filter(None, (feature.stored, feature.stored_values))
    }
    outputs = udf.of_tokens(bundle, hidden | guarded, tallies)
    scored = rows.withColumn(OUTPUTS, outputs).drop(*hidden.values())
    return scored if strict else scored.withColumn(OUTPUTS, F.when(F.col(PROBLEM).isNull(), F.col(OUTPUTS)))
