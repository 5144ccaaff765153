"""A warm start keeps what its parent knew while the features, their edges and their scalings change.

These tests need no Spark and take no step: a parent with random weights is compared with its freshly loaded child.
"""

from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest

from sparkwide import Job, JobError
from sparkwide.dataset.batch import Block
from sparkwide.encodings.continuing import continued, feature_changes
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.resolve import resolve
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.models import bundle
from sparkwide.models.networks import NETWORKS
from sparkwide.storage import arrays
from sparkwide.storage.location import Location
from sparkwide.tasks.binary import Binary
from sparkwide.training.group import Group
from sparkwide.training.plan import Training, check_continuation
from sparkwide.training.replica import Replica
from sparkwide.training.warm_start import warm_start
from sparkwide.values.checks import Checks

ROWS = 2000
ITEM, SHOP, AGE = ({"columns": name, "encoding": "ids", "buckets": 20} for name in ("item", "shop", "age"))
SEEN, VISITED = ({"columns": x, "encoding": "ids", "share": y} for x, y in (("seen", "item"), ("visited", "shop")))
TAGS = {"columns": "tags", "buckets": 9}
PRICE, WEIGHT = ({"columns": name, "encoding": "numeric"} for name in ("price", "weight"))
VECTOR = {"columns": "vector", "encoding": "vector", "length": 2}
BUCKETS = {"columns": "price", "encoding": "bucketize"}
CUSTOM = {"type": "custom", "network": f"{__name__}:summed"}


def summed(outputs):
    import keras

    class Summed(keras.Layer):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(outputs)

        def call(self, inputs):
            return self.dense(keras.ops.concatenate([*inputs["embeddings"].values(), inputs["numbers"]], axis=1))

    return Summed()


def normal(mean=0.0, deviation=1.0, missing=0.0):
    random = np.random.default_rng(1)
    return np.where(random.random(ROWS) < missing, np.nan, random.normal(mean, deviation, ROWS))


def table(**columns):
    random = np.random.default_rng(0)
    return pa.table(
        {name: random.integers(0, 20, ROWS) for name in ("item", "shop", "age")}
        | {name: random.integers(0, 20, (ROWS, n)).tolist() for name, n in (("seen", 3), ("visited", 2), ("tags", 2))}
        | {"price": normal(), "weight": normal(missing=0.1)[::-1], "vector": random.normal(size=(ROWS, 2)).tolist()}
        | columns
    )


class Run(Training):
    batch_size = steps_per_epoch = 1


@dataclass
class Day:
    """A model that is fitted to `rows` as the encode stage would fit it, and loaded as a worker would load it."""

    job: Job
    rows: pa.Table
    parent: bundle.Bundle | None = None

    @classmethod
    def of(cls, features, rows, parent=None, **model):
        model = {"embedding_dim": 2, "hidden": [4]} | model
        return cls(Job.of(workdir="unused", label={"column": "y"}, features=features, model=model), rows, parent)

    def _read(self, encoder, rows):
        return encoder.read({name: rows[name].combine_chunks() for name in rows.column_names}, Checks(len(rows)))

    def _block(self, encoder, rows):
        return Block.of(encoder, encoder.encode(self._read(encoder, rows), Vocabularies({})))

    @cached_property
    def encoder(self):
        features = resolve(self.job, self.rows.column_names, ["seen", "visited", "tags", "vector"])
        widths = {"seen": 3, "visited": 2, "tags": 2}
        features = [f.changed(width=widths.get(f.name, f.width)) for f in features]
        encoder = Encoder(features=features, targets=(Binary(),)).with_features()
        encoder = continued(encoder, self.parent.encoder) if self.parent else encoder
        tokens = encoder.tokens(self._read(encoder, self.rows), only=[f for f in encoder.owners if f.needs != "span"])
        evidence = SimpleNamespace(
            sample=lambda f: tokens[f.stored].to_numpy(zero_copy_only=False),
            distinct=lambda f: len(tokens[f.stored].drop_null().unique()),
            span=lambda f: (0, self.rows[f.name].to_pandas().max()),
        )
        encoder = encoder.with_features([f.fit(evidence) for f in encoder.owners if f.needs])
        block = self._block(encoder, self.rows)
        return encoder.with_features(f.scaled_to(block.rows.dense(encoder, f)) for f in encoder.dense)

    @cached_property
    def replica(self):
        encoded = SimpleNamespace(encoder=self.encoder, vocabularies=Vocabularies({}))
        replica = Replica(Run(self.job, encoded, self.parent), Group())
        if self.parent:
            check_continuation(self.job, self.parent, self.encoder)
            warm_start(replica, self.parent, lambda: None)
        return replica

    def learned(self, folder):
        """Makes the weights and the optimizers' state random, and returns the model as a bundle."""
        random, replica, root = np.random.default_rng(2), self.replica, Location.of(folder)
        for name, variables in replica.layers.items():
            for slot, variable in enumerate(variables):
                values = random.normal(0, 0.3, variable.shape)
                variable.assign(abs(values) + 0.5 if slot or name.endswith("variance") else values)
        arrays.write_named(bundle.layers_file(root), replica.layer_arrays())
        for own in replica.tables:
            state = random.normal(0, 0.3, own.state.shape)
            state[:, own.spec.dim :] = abs(state[:, own.spec.dim :]) + 0.5
            own.state.assign(state)
            for part, values in zip(own.parts, np.hsplit(state[: own.rows], len(own.parts)), strict=True):
                arrays.write_array(bundle.table_file(root, own.spec, part), own.rows, own.spec.dim, [values])
        manifest = SimpleNamespace(
            encoder=self.encoder,
            layout=replica.training.layout,
            model=self.job.model,
            optimizer=self.job.optimizer.model_dump(mode="json"),
            data=SimpleNamespace(recipe=SimpleNamespace(job=self.job, defaults={})),
        )
        return bundle.Bundle(root, manifest)

    def logits(self, rows):
        tables = {own.spec.name: own.state[:, : own.spec.dim] for own in self.replica.tables}
        block, everything = self._block(self.encoder, rows), range(len(rows))
        return self.replica.model.from_tables(tables, block.take(everything, block.widths(everything, {}))).numpy()

    def rows_of(self, feature):
        """Returns the feature's rows of the wide table, with their weight, n and z."""
        wide, layout = self.replica.tables[0], self.replica.training.layout
        start = layout.spaces[wide.spec.space].offsets[feature]
        return wide.state.numpy()[start : start + self.encoder.by_name[feature].size]


def two_days(folder, features, rows, later_features=None, later_rows=None, **model):
    first = Day.of(features, rows, **model)
    later_rows = rows if later_rows is None else later_rows
    return first, Day.of(later_features or features, later_rows, first.learned(folder), **model)


def assert_same_logits(first, second, rows=None):
    before, after = (day.logits(second.rows if rows is None else rows) for day in (first, second))
    assert before.std() > 0.003
    np.testing.assert_allclose(after, before, rtol=1e-5, atol=1e-5)


def ids_of(model):
    return "-".join(map(str, model.values()))


@pytest.mark.parametrize(
    "model",
    [
        *({"type": name, "number_dim": 2} for name in NETWORKS if name not in ("custom", "two_tower")),
        {"type": "wide", "depth": 1, "towers": 2},
        {"type": "wide_deep", "combine": "sum", "join": "learned"},
        {"type": "dcn", "cross_rank": 2, "stacked": True, "hidden": []},
    ],
    ids=ids_of,
)
@pytest.mark.slow
def test_added_and_reordered_features_leave_the_predictions_as_they_were(model, tmp_path):
    # A bag that shares learned embeddings cannot start at zero where a network adds embeddings up.
    history = [VISITED] if model["type"] == "din" else []
    later = [WEIGHT, TAGS, SHOP, AGE, VECTOR, BUCKETS, *history, SEEN, PRICE, ITEM]
    assert_same_logits(*two_days(tmp_path, [ITEM, SEEN, SHOP, PRICE], table(), later, **model))


def test_rows_move_with_their_optimizers_state_and_new_ones_start_cold(tmp_path):
    first, second = two_days(tmp_path, [ITEM, AGE, SHOP, PRICE], table(), [SHOP, TAGS, WEIGHT, PRICE, ITEM])
    (embedded, priced), (now_embedded, tags, numbers) = (
        [np.stack(day.replica.layers[f"tower0/hidden0/kernel{index}"]) for index in range(count)]
        for day, count in ((first, 2), (second, 3))
    )
    np.testing.assert_array_equal(now_embedded, embedded[:, [4, 5, 0, 1]])
    np.testing.assert_array_equal(numbers[:, 1], priced[:, 0])
    assert not tags.any()
    assert not numbers[:, 0].any()
    for name in ("item", "shop"):
        np.testing.assert_array_equal(second.rows_of(name), first.rows_of(name))
    np.testing.assert_allclose(second.rows_of("tags"), [[0, second.job.optimizer.wide.initial_accum, 0]] * 10)


def test_a_dropped_number_counts_as_its_mean_and_the_other_history_keeps_its_attention(tmp_path):
    rows, kept = table(), [ITEM, SHOP, VISITED]
    first, second = two_days(tmp_path, [PRICE, ITEM, SEEN, SHOP, VISITED], rows, kept, type="din")
    mean = first.encoder.by_name["price"].scalings[0].mean
    assert_same_logits(first, second, table(price=np.full(ROWS, mean), seen=[[-1, -1, -1]] * ROWS))


def test_a_feature_with_other_settings_starts_afresh_and_so_do_those_that_share_its_ids(tmp_path):
    later = [ITEM | {"buckets": 30}, SEEN, SHOP, TAGS]
    first, second = two_days(tmp_path, [ITEM, SEEN, SHOP, AGE], table(), later, type="wide")
    assert [second.rows_of(name)[:, 0].any() for name in ("item", "seen", "shop")] == [False, False, True]
    item, seen, *others = feature_changes(second.encoder, first.encoder)
    assert item == "the feature 'item' starts afresh, because buckets changed from 20 to 30"
    assert seen == "the feature 'seen' starts afresh, because 'item' does"
    assert others == ["the feature 'tags' is new", "the feature 'age' is gone"]
    with pytest.raises(JobError, match="none of the columns"):
        continued(Day.of([PRICE], table()).encoder, first.encoder)


@pytest.mark.parametrize("model", [{"type": "wide_deep"}, {"type": "mlp", "batch_norm": True}], ids=ids_of)
def test_a_scaling_follows_a_number_that_drifts_and_the_weights_make_up_for_it(model, tmp_path):
    vectors = [None if np.isnan(x) else [x + 3, 3 - x] for x in normal(missing=0.2)]
    later = table(price=normal(3, 1.5, missing=0.2), vector=vectors)
    first, second = two_days(tmp_path, [ITEM, PRICE, VECTOR], table(), later_rows=later, **model)
    (scaling,) = second.encoder.by_name["price"].scalings
    assert (scaling.mean, scaling.deviation) == pytest.approx((3, 1.5), abs=0.1)
    assert scaling.flags_missing
    assert_same_logits(first, second)


def test_new_quantiles_keep_a_numbers_curve_at_each_of_them(tmp_path):
    first, second = two_days(tmp_path, [PRICE], table(), later_rows=table(price=normal(2.5)), number_dim=3)
    (scaling,) = second.encoder.by_name["price"].scalings
    knots = np.array(scaling.quantiles) * scaling.deviation + scaling.mean
    assert np.abs(knots - np.median(normal(2.5))).min() < 0.01
    assert_same_logits(first, second, table(price=np.resize(knots, ROWS)))


@pytest.mark.parametrize("price", [np.full(ROWS, np.nan), np.full(ROWS, 7.0), normal(0, 0.01)], ids=["nan", "7", "0"])
def test_a_column_that_was_empty_constant_or_narrow_comes_to_life(price, tmp_path):
    later = table(price=normal(100, 20, missing=0.1))
    first, second = two_days(tmp_path, [ITEM, PRICE, BUCKETS], table(price=price), later_rows=later, number_dim=2)
    (scaling,), edges = second.encoder.by_name["price"].scalings, second.encoder.by_name["price:bucketize"].edges
    assert (scaling.mean, scaling.deviation) == pytest.approx((100, 20), abs=2)
    assert (scaling.limit, scaling.flags_missing, len(scaling.quantiles)) == (10, True, 33)
    assert np.histogram(later["price"], [-1e9, *edges, 1e9])[0].max() < ROWS / 30
    # The parent's slope says nothing about these values, so the number starts with no effect.
    np.testing.assert_array_equal(
        second.logits(table(price=np.full(ROWS, 90))), second.logits(table(price=normal(110)))
    )
    assert second.replica.layers["tower0/numbers/kernel"][0].numpy().all()
    assert (second.rows_of("price:bucketize")[-30:-1, 0] == first.rows_of("price:bucketize")[-2, 0]).all()


@pytest.mark.parametrize("price", [np.full(ROWS, np.nan), np.full(ROWS, 7.0), normal(0.3, 1.2)], ids=["nan", "7", "0"])
def test_edges_and_scalings_outlast_a_day_that_is_empty_constant_or_much_the_same(price, tmp_path):
    first, second = two_days(tmp_path, [PRICE, BUCKETS], table(), later_rows=table(price=price), type="wide")
    assert second.encoder.features == first.encoder.features


@pytest.mark.parametrize(("keys", "most"), [({}, 64), ({"buckets": 8}, 8)])
def test_edges_follow_the_data_within_a_limit(keys, most, tmp_path):
    parent = None
    for day in range(4):
        model = Day.of([BUCKETS | keys], table(price=normal(3 * day)), parent, type="wide")
        (feature,), parent = model.encoder.features, SimpleNamespace(encoder=model.encoder)
        assert feature.buckets <= most
        assert np.histogram(normal(3 * day), [-99, *feature.edges, 99])[0].max() <= ROWS / min(most, 32) + 1


def test_tables_that_grow_keep_every_values_weight(tmp_path):
    features = [BUCKETS, {"columns": "weight", "encoding": "bucketize", "edges": [0]}, {"columns": "shop"}]
    features.append({"columns": "item", "encoding": "ids"})
    items = pa.array(np.arange(ROWS) % 30, mask=np.arange(ROWS) % 7 == 0)
    later = table(price=normal(2, missing=0.1), weight=normal(9), shop=np.arange(ROWS), item=items)
    first, second = two_days(tmp_path, features, table(), later_rows=later)
    price, weight, shop, item = second.encoder.features
    assert (price.buckets, weight.edges, shop.buckets, item.buckets) == (63, (0,), 31 * 1024, 30)
    assert_same_logits(first, second, later.filter(np.arange(ROWS) % 30 < 20))
    assert not second.rows_of("item")[20:30, 0].any()
    # A split row learns at the rate of a new one, and FTRL's next step must not undo its weight.
    ftrl, (w, n, z) = second.job.optimizer.wide, second.rows_of("shop")[:-1].T
    np.testing.assert_allclose(n, ftrl.initial_accum)
    solved = (np.clip(z, -ftrl.l1, ftrl.l1) - z) / (np.sqrt(n) / ftrl.learning_rate + 2 * ftrl.l2)
    np.testing.assert_allclose(solved, w, atol=1e-5)


def test_a_custom_network_keeps_its_inputs_and_their_scalings(tmp_path):
    later = table(price=normal(3, missing=0.1))
    features = [ITEM, SHOP, PRICE, WEIGHT]
    first, second = two_days(
        tmp_path, features, table(), [SHOP, ITEM, PRICE, WEIGHT, AGE | {"use": "wide"}], later, **CUSTOM
    )
    assert_same_logits(first, second)
    for changed, message in [
        ([*features, AGE], "'age' was added, dropped or changed. Undo it, or start cold"),
        ([ITEM, SHOP, WEIGHT, PRICE], "numbers are in another order"),
    ]:
        day = Day.of(changed, later, second.parent, **CUSTOM)
        with pytest.raises(JobError, match=f'type "custom" must keep its inputs.*{message}'):
            check_continuation(day.job, day.parent, day.encoder)
