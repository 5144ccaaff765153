"""Refuses data that would give a wrong model or wrong metrics, for faults that show only once all rows are read."""

from collections.abc import Mapping

from sparkwide.config import Job
from sparkwide.dataset import bad_rows
from sparkwide.dataset.copies import Sampler
from sparkwide.dataset.encoded import HELD_OUT, REJECTED
from sparkwide.dataset.key_files import Report
from sparkwide.dataset.plan import Plan
from sparkwide.dataset.totals import Totals
from sparkwide.encodings.encoder import Encoder
from sparkwide.errors import DataError, NoRows
from sparkwide.values.spelling import Spelling

_MOST_COPIED = 0.1  # Data is refused if this share of the held-out rows are copies of training rows.


def refuse_faulty_rows(plan: Plan, encoder: Encoder, report: Report, sampler: Sampler | None) -> None:
    """Refuses the rows of one input for what is wrong with them, whatever else the run trains on."""
    job, rejected = plan.job, report.counts.get(REJECTED, 0)
    if not any(report.counts.values()):
        advice = "Check `where` and the path" if job.input.where else "Check the path"
        raise NoRows(f"{job.input.origin or 'The DataFrame'} has no rows. {advice}.")
    if rejected > job.input.max_bad_rows:
        raise bad_rows.too_many(plan.checked(encoder), rejected, job.input.max_bad_rows)
    for label, conventions in report.survey.conventions.items():
        if len(conventions) > 1:
            raise DataError(
                f"The label {label} holds both -1 and 0, so it is neither 0/1 nor -1/+1. If -1 means unknown, leave "
                "those rows out with input.where. If both mean no, set label.positive = 1."
            )
    _refuse_renamed_keys(plan, report)
    if sampler and (share := report.survey.sampled_by(sampler).copied_share) >= _MOST_COPIED:
        advice = "Remove them" if job.split.by == "files" else "Set split.key to columns that copies share"
        raise DataError(
            f"{share:.0%} of the held-out rows are copies of training rows, so the metrics would flatter the model. "
            f"{advice}, or leave the split to sparkwide."
        )


def refuse_what_cannot_train(job: Job, encoder: Encoder, totals: Mapping[str, Totals], read: int) -> None:
    """Refuses a run's splits, given their totals, if they leave nothing to learn or to judge by."""
    training = totals["train"]
    for target in (target for target in encoder.targets if not training.weight_mean(target)):
        is_weightless = training.rows or any(label.weight for label in job.every_label)
        problem = f"has no weight for {target.column!r}" if is_weightless else "is empty"
        raise DataError(f"The train split {problem}, of {read:,} rows read. Check [split], [sample] and [label].")
    for split in HELD_OUT:
        if not totals[split].rows and job.split.fraction(split) is None:
            raise DataError(f"The {split} split is empty, of {read:,} rows read. Check split.{split}, or set it to 0.")
    for target, settings in zip(encoder.targets, job.every_label, strict=True):
        target.mean(training.of_labels(target, 1), settings)  # This call refuses a label with only one class.
    if training.largest_group == 1:
        raise DataError(
            f"Each group of {job.label_group!r} has one row, so there is no order to learn. "
            "Set label.group to the column that a list's rows share, such as the query."
        )


def _refuse_renamed_keys(plan: Plan, report: Report) -> None:
    """Refuses a held-out split whose files lack a column, unless the other rows often lack it too."""
    survey = report.survey
    for split, source in plan.sources.items():
        written = {name.lower() for name in source.files.schema.names} if source.files else set()
        for name in (name for name in survey.gaps if source.files and name not in written):
            if name in map(str.lower, source.columns) and (rows := report.counts.get(split)):
                rate = max(survey.gaps[name] - rows, 0) / (survey.rows - rows)
                Spelling(missing_rate=rate).refuse_if_absent(name, rows, has_unread_keys=False)
