"""Which values a vocabulary admits, against the rules written out in plain Python."""

from collections import Counter
from itertools import count

import numpy as np
import pyarrow as pa
import pytest

from sparkwide import Job
from sparkwide.dataset import vocabularies
from sparkwide.dataset.admission import Admission
from sparkwide.dataset.stage import encode
from sparkwide.encodings.resolve import resolve
from sparkwide.encodings.vocabulary import SCHEMA
from tests import generated
from tests.running import changed, train_here


def expected(known, counts, run, feature):
    """Entries are (id, first run, last run) by value."""
    entries = {value: (id, first, run if counts[value] else last) for value, (id, first, last) in known.items()}
    entries = {value: entry for value, entry in entries.items() if run - entry[2] < feature.forget_after}
    entries |= {x: (np.inf, run, run) for x in counts if x not in known and counts[x] >= feature.min_count}
    best = sorted(entries, key=lambda x: (-entries[x][2], -counts[x] * (1 + (x in known)), entries[x][0], x))
    staying = {x: entries[x][0] for x in best[: feature.max_size] if entries[x][0] < feature.max_size + 2}
    free = (id for id in count(2) if id not in staying.values())
    return {x: (staying.get(x) or next(free), *entries[x][1:]) for x in best[: feature.max_size]}


@pytest.mark.parametrize("seed", range(5))
def test_days_of_counts_admit_and_number_values_by_the_rules(seed):
    random, known, wanted = np.random.default_rng(seed), SCHEMA.empty_table(), {}
    for run in range(8):
        limits = {"min_count": 2, "max_size": int(random.integers(5, 30)), "forget_after": 3}
        job = Job.of(workdir="x", label={"column": "y"}, features=[{"columns": "a", "encoding": "onehot"} | limits])
        admission = Admission(*resolve(job, ["a"], []), run)
        keys = random.integers(3 * run, 3 * run + 40, random.choice([0, 10, 80]))
        counts = pa.table({"key": keys, "value": pa.array(keys).cast("string"), "count": np.ones(len(keys), int)})
        known = admission.entries(admission.candidates(counts, known)).select(SCHEMA.names)
        wanted = expected(wanted, Counter(map(str, keys)), run, admission.feature)
        assert {x["value"]: (x["id"], x["first_run"], x["last_run"]) for x in known.to_pylist()} == wanted
        assert known["key"].to_pylist() == sorted(map(int, wanted))


@pytest.mark.slow
def test_a_warm_starts_vocabularies_do_not_depend_on_how_many_tasks_fit_them(spark, tmp_path, monkeypatch):
    def day(number, name):
        path = generated.write(generated.clicks(1500, seed=number), tmp_path / f"{name}.parquet")
        features = [{"columns": ["site", "item"], "encoding": "onehot", "min_count": 2, "max_size": 30}]
        job = Job.of(**generated.settings(tmp_path / name, path, features=features, model={"type": "wide"}))
        return changed(job, train__init_from=str(tmp_path / "first/work/model")) if number else job

    def entries(job):
        found = encode(spark, job).id_map.vocabularies
        return [found.read(name, SCHEMA.names).to_pylist() for name in ("site", "item")]

    encode(spark, first := day(0, "first"))
    train_here(first)
    in_one_task = entries(day(1, "one"))
    monkeypatch.setattr(vocabularies, "_MOST_BYTES_A_RANGE", 1000)
    assert entries(day(1, "several")) == in_one_task
    assert len(in_one_task[1]) == 30
