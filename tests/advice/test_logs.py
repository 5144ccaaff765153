"""`init` proposes aggregates only where they help, and writes a retrieval job from a log and an item table."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from sparkwide import DataError
from sparkwide.advice.job_text import job_text
from sparkwide.advice.proposal import propose
from sparkwide.advice.retrieval import propose_retrieval
from sparkwide.advice.sample import Sample
from sparkwide.config import History, Source
from sparkwide.config.loading import parse_job
from tests.retrieval.support import events_of

NAMED = History(user="user", item="item", time="time")


def sample_of(rows):
    return Sample(pa.Table.from_pandas(rows, preserve_index=False), len(rows), format="parquet")


@pytest.mark.parametrize("moods", [True, False])
def test_aggregates_are_proposed_only_where_earlier_rows_tell_more_than_the_ids(moods):
    random, log = np.random.default_rng(0), events_of(0, repeats=True, count=12_000, users=60, days=40)
    user, day = log.user.str[1:].astype(int), log.time.dt.dayofyear - 60
    logits = random.normal(0, 1.5, (60, 40))[user, day // 5 * moods]  # With moods, a user changes every five days.
    log = log.assign(date=log.time.dt.date, y=random.random(len(log)) < 1 / (1 + np.exp(-logits)))
    proposal = propose(sample_of(log[["date", *log.columns.drop("date")]]), Source(path="log"), "y", draw_users=print)
    job = parse_job(job_text(proposal, "work").encode(), "job")
    assert (job.split.by, job.split.column) == ("time", "time")
    assert [(block.by, block.sum) for block in job.aggregate] == [(("user",), ("y",))] * moods
    assert job.history is None


def test_a_retrieval_job_takes_what_describes_an_item():
    events = events_of(0, repeats=True).assign(brand=lambda x: "b" + (x.item % 5).astype(str), amount=np.arange(4000))
    items = pd.DataFrame({"item": range(120), "tags": [[f"t{x % 9}"] for x in range(120)], "note": "same"})
    proposal = propose_retrieval(sample_of(events), Source(path="log"), NAMED, (sample_of(items), Source(path="items")))
    job = parse_job(proposal.text("work").encode(), "job")
    assert (job.history.attributes, job.join[0].on, job.score.top) == (("brand",), ("item",), 10)
    assert [x for block in job.features for x in block.columns] == ["tags", "brand", "item", "item_history"]
    assert set(proposal.left_out) == {"amount", "note"}
    with pytest.raises(DataError, match="several rows with item = '7'"):
        propose_retrieval(sample_of(events), Source(), NAMED, (sample_of(items.iloc[[7, 7, 8]]), Source(path="items")))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop_duplicates("user"), "has one event only"),
        (lambda x: x.assign(item=1), "has the same 'item'"),
        (lambda x: x.assign(time=x.user), "cannot put the events in order"),
    ],
)
def test_a_log_that_teaches_nothing_is_refused(change, message):
    with pytest.raises(DataError, match=message):
        propose_retrieval(sample_of(change(events_of(0, repeats=True))), Source(path="log"), NAMED, None)
