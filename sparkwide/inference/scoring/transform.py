"""Applies a model to a Spark DataFrame. Derived columns are computed in SQL, and everything else in the tasks."""

from collections.abc import Iterable
from dataclasses import replace

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkwide import transforms
from sparkwide.config import Source
from sparkwide.dataset.plan import Plan
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import JobError
from sparkwide.inference.scoring.outputs import PREDICTION, Scorer, named_targets, prediction_of
from sparkwide.models.bundle import Bundle
from sparkwide.progress import log
from sparkwide.sources.derive import named, windowed
from sparkwide.sources.rows import FrameRows, columns_for, visible
from sparkwide.sources.source import SETTINGS, OpenSource
from sparkwide.spark import session, sql
from sparkwide.spark.arrow import schema_of, with_columns
from sparkwide.transforms.context import Context, Remembered


def transform(bundle: Bundle, frame: DataFrame, column: str = PREDICTION) -> DataFrame:
    """Returns the frame with the predictions added as `column`. It runs no Spark job, so the frame may be a stream."""
    added = named_targets(bundle.encoder, column)
    if taken := [name for name in added if name.lower() in map(str.lower, frame.columns)]:
        raise JobError(f"The rows already have a column {taken[0]!r}. Rename it, or give the prediction another name.")
    encoder, steps = bundle.encoder, transforms.of_model(bundle.encoder)
    needed = transforms.inputs_of(steps, encoder.scoring_columns, frame.columns)
    made = [name for step in steps for name in named(needed, step.makes)]
    for name in (x for x in made if windowed(encoder.derive.get(x, "")) and not named([x], frame.columns)):
        log.warning(
            "derive.%s is a window, and now sees only the rows that are transformed. "
            "Pass all that it should see, or supply the column yourself.", name,
        )  # fmt: skip
    # These settings apply only while the SQL is parsed. The query later runs under the user's settings.
    with session.settings(frame.sparkSession, SETTINGS):
        restored = _as_in_training(bundle.encoder, frame)
        changing = dict.fromkeys([*named(made, frame.columns), *restored])
        replaced = {name: f"_sparkwide_own_{place}" for place, name in enumerate(changing)}
        rows = sql.select(frame, restored | {hidden: sql.name(name) for name, hidden in replaced.items()}, keep=True)
        own = [F.expr(sql.name(replaced.get(name, name))).alias(name) for name in frame.columns]
        predictions = [prediction_of(target).alias(name) for name, target in added.items()]
        return with_outputs(bundle, FrameRows.of(rows).frame).select(*own, *predictions)


def _as_in_training(encoder: Encoder, frame: DataFrame) -> dict[str, str]:
    """Returns SQL, by column, that undoes what Spark's file readers do differently from sparkwide's.

    Spark reads a time with no zone as an instant in the session's zone, and ignores the job's markers of missing
    values.
    """
    restored = {}
    for field in frame.schema:
        spelling, column = encoder.spelling_of(field.name), sql.name(field.name)
        if spelling.is_wall_clock and isinstance(field.dataType, T.TimestampType):
            restored[field.name] = f"CAST({column} AS TIMESTAMP_NTZ)"
        elif spelling.missing and named([field.name], encoder.sql_columns) and isinstance(field.dataType, T.AtomicType):
            kind = field.dataType.simpleString()
            marks = ", ".join(f"try_cast({sql.literal(mark)} AS {kind})" for mark in spelling.missing)
            restored[field.name] = f"if({column} IN ({marks}), NULL, {column})"
    return restored


def with_outputs(bundle: Bundle, rows: DataFrame, scorer: Scorer | None = None, plan: Plan | None = None) -> DataFrame:
    """Adds the columns of the model's transforms, and OUTPUTS, to rows that have a PROBLEM column."""
    scorer, rows = scorer or Scorer.of(bundle), with_transforms(bundle, rows, plan)
    check_columns(bundle.encoder, schema_of(rows), "The rows to score")
    return with_columns(rows, scorer.of_raw, scorer.schema)


def with_transforms(bundle: Bundle, rows: DataFrame, plan: Plan | None, also: Iterable[str | None] = ()) -> DataFrame:
    """Adds the columns that the model's transforms make, as far as its features or `also` need them.

    Rows that come from a `plan` are looked up in its log and side tables, and others in the bundle.
    """
    encoder, steps = bundle.encoder, transforms.of_model(bundle.encoder)
    context = replace(
        plan.whole_context if plan else Context(rows.sparkSession), model=Remembered(encoder, bundle.root)
    )
    if plan:  # The plan's look-ups may differ from the model's, although their columns have the same names.
        rows = rows.drop(
            *named(
                [x for step in steps for x in step.makes if not step.makes[x]],
                set(rows.columns) - set(plan.main.columns),
            )
        )
    wanted = [*encoder.scoring_columns, *filter(None, also)]
    return transforms.for_scoring(steps, OpenSource(Source(), FrameRows(rows)), context, wanted).rows.frame


def check_columns(encoder: Encoder, schema: pa.Schema, whose: str) -> list[str]:
    """Returns the columns that the model reads, as `schema` spells them. Refuses a missing or wrongly typed one."""
    found = list(dict.fromkeys(find_column(x, visible(schema.names), whose) for x in encoder.scoring_columns))
    encoder.tokens(columns_for(encoder, pa.RecordBatch.from_pylist([], pa.schema(map(schema.field, found)))))
    return found
