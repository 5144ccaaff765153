"""What `tune` draws."""

import pytest

from sparkwide import Job
from sparkwide.storage.location import Location
from sparkwide.tuning.space import space_of
from sparkwide.tuning.study import Study


@pytest.mark.parametrize(
    ("key", "low", "high", "kind"),
    [("train.steps", 1001, 1009, int), ("train.steps", 1001.0, 1009.0, int), ("model.dropout", 0.1001, 0.1004, float)],
)
def test_draws_keep_to_their_range_and_to_their_keys_type(tmp_path, key, low, high, kind):
    space = {key: {"low": low, "high": high}}
    job = Job.of(workdir="w", label={"column": "y"}, features=[{"columns": "x"}], tune={"space": space})
    study = Study(Location.of(tmp_path), space_of(job), 0)
    drawn = [study.save(study.ask().changed(score=1.0 * n)).settings.get(key) for n in range(10)][1:]
    assert all(low <= value <= high and type(value) is kind for value in drawn), drawn
    assert len(set(drawn)) > 2
