"""Finds and scores the rows on which a candidate and the live model can be compared."""

from collections.abc import Mapping

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkwide.config import Job
from sparkwide.dataset.outcomes import Outcomes
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.recipe import changed_keys
from sparkwide.dataset.split import Splitter, content_columns
from sparkwide.errors import JobError
from sparkwide.evaluation.lists import judge_side_by_side
from sparkwide.evaluation.metrics import judged_split
from sparkwide.inference.scoring.outputs import OUTPUTS, Scorer
from sparkwide.inference.scoring.transform import with_outputs, with_transforms
from sparkwide.models.bundle import Bundle
from sparkwide.sources.rows import HIDDEN, FrameRows, columns_for
from sparkwide.sources.source import SETTINGS
from sparkwide.spark import session, sql
from sparkwide.spark.arrow import with_columns

_UNSEEN = f"{HIDDEN}unseen"


def scored_by_both(spark: SparkSession, job: Job, candidate: Bundle, live: Bundle | None) -> DataFrame:
    """Scores the raw rows that neither model trained on. Each model encodes them with the encoder in its bundle.

    The result has `Encoder.judged_columns` and, for each label, the predictions `candidate` and, if there is a live
    model, `live`. A row that one model cannot score is left out for both.
    """
    data = candidate.manifest.data
    if not getattr(data.rows, split := judged_split(data.rows)):
        raise JobError("Comparing models takes held-out rows. Set split.test.")
    with session.settings(spark, SETTINGS):
        plan = Plan(spark, job, None, data.recipe)
        rows, columns = plan.replay(candidate.encoder, split), list(candidate.encoder.judged_columns)
        if candidate.encoder.target.RECOMMENDS:
            models = {"candidate": candidate} | ({"live": live} if live else {})
            rows = _not_trained_on(rows, live, plan) if live else rows
            return judge_side_by_side(rows, plan, data.recipe.starts[split], models).localCheckpoint()
        for name, bundle in (("candidate", candidate), ("live", live)):
            if bundle:
                own = {OUTPUTS + target.suffix: name + target.suffix for target in bundle.encoder.targets}
                rows = with_outputs(bundle, rows, Scorer.of(bundle, strict=False), plan)
                rows = rows.withColumnsRenamed({output: HIDDEN + column for output, column in own.items()})
                columns += own.values()
            if name == "candidate" and live and split not in plan.sources:
                rows = _not_trained_on(rows, live, plan)
        return sql.select(rows, {column: HIDDEN + column for column in columns}).dropna().localCheckpoint()


def _not_trained_on(rows: DataFrame, live: Bundle, plan: Plan) -> DataFrame:
    recipe = live.manifest.data.recipe
    job = recipe.job
    if job.split.by == "files" and any(key.startswith("input.") for key in changed_keys(plan.job, recipe.settings)):
        return rows  # The live model was trained on other files.
    derived = FrameRows(with_transforms(live, rows, plan, [*job.split.key, job.split.column]))
    splitter = Splitter.of(job, plan.main, derived, recipe.starts, recipe.identity)
    content, outcomes = content_columns(job, plan.main), Outcomes.of(plan.job, live.encoder)

    def is_unseen(batch: pa.RecordBatch) -> Mapping[str, pa.Array]:
        columns = columns_for(live.encoder, batch)
        return {_UNSEEN: pa.array(splitter(columns, columns.digest(content)) > 0)}

    ready = splitter.ready(derived, content, live.encoder, outcomes)
    return with_columns(ready.frame, is_unseen, pa.schema({_UNSEEN: "bool"})).where(_UNSEEN)
