"""A long bag costs its own step, and changes no answer."""

import numpy as np
import pyarrow as pa
import pytest

from sparkwide import Job
from sparkwide.dataset.batch import Batch, Block, Ragged
from sparkwide.dataset.stage import encode
from sparkwide.dataset.stream import batches
from sparkwide.dataset.stream.order import BatchShard
from sparkwide.training.capacities import Capacities
from sparkwide.training.feeding import Feeder
from sparkwide.training.group import Group
from sparkwide.training.plan import Training
from sparkwide.training.replica import Replica
from tests import generated
from tests.running import on_copy, report_of, train_here

LONGEST = 1500


def visits(rows, seed):
    """Histories of up to three items, and a few of LONGEST. Some lack the last item's shop."""
    random = np.random.default_rng(seed)
    lengths = np.where(np.arange(rows) % 150 == 7, LONGEST, random.integers(0, 4, rows))
    seen = [random.integers(0, 40, length) for length in lengths]
    return pa.table(
        {
            "y": random.integers(0, 2, rows),
            "item": random.integers(0, 40, rows),
            "shop": random.integers(0, 5, rows),
            "seen": seen,
            "times": [random.random(len(x)) / max(len(x), 1) for x in seen],
            "shops": [x[:-1] % 5 if len(x) == 2 else x % 5 for x in seen],
            "slots": [x[:12] for x in seen],
        }
    )


@pytest.fixture(scope="module")
def job(spark, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bags")
    job = Job.of(
        workdir=str(folder),
        input={"path": generated.write(visits(600, 0), folder / "visits.parquet")},
        label={"column": "y"},
        features=[
            {"columns": ["item", "shop"], "encoding": "ids", "buckets": 40},
            {"columns": "seen", "encoding": "ids", "share": "item", "values": "times"},
            {"columns": "shops", "encoding": "ids", "share": "shop"},
            {"columns": "slots", "encoding": "ids", "pooling": "concat"},
            {"columns": "seen", "name": "linear", "use": "wide", "buckets": 16, "values": "times"},
        ],
        model={"type": "din", "embedding_dim": 2, "hidden": [4], "attention_hidden": [3], "init_scale": 0.5},
        optimizer={"layers": {"type": "sgd", "learning_rate": 0.3}},
        train={"epochs": 2, "batch_size": 32, "keep": "last"},
    )
    encode(spark, job)
    return job


@pytest.mark.slow
@pytest.mark.usefixtures("with_xla")
def test_packed_bags_train_the_model_that_padded_ones_do_on_any_replicas(job, tmp_path, monkeypatch):
    def outcome(name, replicas=1, **settings):
        run = on_copy(job, tmp_path / name, **settings)
        predictions = train_here(run, replicas).predict(visits(20, 1))
        return [*predictions, *(epoch[key] for epoch in report_of(run)["epochs"] for key in ("loss", "valid_loss"))]

    packed, sharded = outcome("packed"), outcome("sharded", 3, train__shard_tables=True)
    monkeypatch.setattr(batches, "_ALWAYS_PADDED", LONGEST)
    np.testing.assert_allclose([packed, sharded], [outcome("padded")] * 2, atol=1e-5)


def test_only_a_step_with_a_long_bag_has_room_for_one(job):
    replica = Replica(Training.of(job), Group())
    stream = batches.Stream(replica.training.encoded, "train", BatchShard.of(32))
    feeder, name = Feeder(replica, stream), stream.encoded.encoder.by_name["seen"].stored
    (prepared,) = feeder.prepare(stream.chunks(range(stream.steps_per_epoch)))
    spans = list(feeder.spans(prepared))
    room = np.array([span.items[name].ids.shape[1] for span in spans for _ in span.steps])
    long = prepared.chunk.batches.bags[name].lengths.reshape(-1, 32).max(axis=1) == LONGEST
    assert 0 < long.sum() <= 4
    assert room[~long].max() <= 192 < LONGEST <= room[long].min()
    assert sum(span.compiles for span in spans) <= 3


def test_steps_of_any_size_need_few_shapes_and_little_padding():
    capacities, shapes, padded = Capacities(), set(), 0
    counts = (1500 + 300 * np.random.default_rng(0).pareto(1.0, (200, 64, 1))).clip(max=200_000).round()
    for chunk in counts:
        room = np.array([capacities.by_tier[tier] for tier in capacities.fit(chunk)])
        assert (room >= chunk).all()
        shapes, padded = shapes | set(room[:, 0]), padded + room.sum()
    assert len(shapes) <= 10
    assert padded < 3.5 * counts.sum()


def test_scoring_pads_no_row_to_another_rows_long_bag():
    bags = [[row] * (5000 if row % 2000 == 5 else 3) for row in range(6000)]
    ids = np.arange(6000, dtype=np.int32)[:, None]
    block = Block(Batch(ids, ids[:, :0], {"bag": Ragged.of(pa.array(bags, pa.list_(pa.int32())))}, {}))
    found = list(block.batches({}))
    assert sum(batch.bags["bag"].size for _, batch in found) == sum(map(len, bags))
    assert sorted(np.concatenate([rows for rows, _ in found])) == list(range(6000))
    for rows, batch in found:
        assert batch.ids[:, 0].tolist() == batch.bags["bag"][:, -1].tolist() == rows.tolist()
