"""Bundles with the trained encoder, and wide parts that are zero but for what a test plants in them."""

import numpy as np
import pytest

from sparkwide.encodings import vocabulary
from sparkwide.encodings.vocabulary import UNKNOWN_ID
from sparkwide.evaluation.report.hashed import sample_of
from sparkwide.evaluation.report.weights import strongest_weights
from sparkwide.models.bundle import Bundle, table_file
from sparkwide.models.planning import lay_out
from sparkwide.storage import arrays
from sparkwide.storage.location import Location
from sparkwide.tasks.multiclass import Multiclass
from sparkwide.tasks.regression import Regression


@pytest.fixture
def strongest(report, tmp_path):
    def plant(weights, numbers=(0, 0), target=None, edges=None, **model):
        """`weights` is by feature and id; `numbers` are those of price and of its being missing."""
        run, root = report.run, Location.of(tmp_path)
        job = run.job.model_copy(update={"model": run.job.model.model_copy(update=model)})
        encoder = run.bundle.encoder.changed(targets=(target or run.bundle.encoder.target,))
        if edges:
            encoder = encoder.with_features(
                [encoder.by_name["price:bucketize"].changed(edges=edges, buckets=len(edges) + 1)]
            )
        layout = lay_out(job, encoder)
        spec = layout.tables[0]
        table = np.zeros((layout.rows(spec), spec.dim), np.float32)
        for (feature, id_), row in weights.items():
            table[layout.spaces[spec.space].offsets[feature] + id_] = row
        arrays.write_array(table_file(root, spec, "weights"), *table.shape, [table])
        slopes = {
            name: np.full((1, encoder.target.outputs), x)
            for name, x in zip(("numbers", "missing"), numbers, strict=True)
        }
        layers = {f"tower{i}/wide/{name}:0": slopes[name] for i in range(job.model.towers) for name in slopes}
        arrays.write_named(root / "layers", layers)
        (run.bundle.root / vocabulary.FOLDER).copy_to(root / vocabulary.FOLDER)
        manifest = run.bundle.manifest.model_copy(update={"encoder": encoder, "layout": layout, "model": job.model})
        samples = {f.name: sample for f in encoder.features if (sample := sample_of(run.encoded, f))}
        return strongest_weights(Bundle(root, manifest), root / "layers", samples)

    return plant


def values(weights):
    return [(weight.name, weight.value) for weight in weights]


def test_every_encoding_is_named(strongest):
    planted = {
        "price < 500": ("price:bucketize", 0),
        "price in [500, 750.5)": ("price:bucketize", 1),
        "price ≥ 750.5": ("price:bucketize", 2),
        "at.hour=17": ("at.hour", 17),
        "at.dayofweek=Mon": ("at.dayofweek", 0),
        "slot=3": ("slot", 3),
        "slot=(missing)": ("slot", 4),
        "user=(missing)": ("user", 500),
        "seen has (unknown)": ("seen", UNKNOWN_ID),
    }
    found = strongest({place: 9 - i for i, place in enumerate(planted.values())}, numbers=(-2, -1), edges=(500, 750.5))
    assert [weight.name for weight in found.positive] == list(planted)
    assert values(found.negative) == [("log price, per standard deviation", -2), ("price=(missing)", -1)]


def test_a_shared_bucket_is_marked_and_a_split_hash_is_summed(strongest, report):
    tags, device = (sample_of(report.run.encoded, report.run.bundle.encoder.by_name[n]) for n in ("tags", "device"))
    shared, (a, b, c, d) = tags.ids[tags.sizes.argmax(), 0], device.ids[0]
    first, second, *_ = strongest({("tags", shared): 9} | {("device", id_): 1 for id_ in (a, b, c, d)}).positive
    assert (first.name, first.value, first.shared_with) == (f"tags in bucket {shared}", 9, 1)
    assert (second.name, second.value, second.shared_with) == (f"device in bucket {a}-{b}-{c}-{d}", 4, 0)


def test_towers_are_averaged_and_regression_is_in_the_label_s_unit(strongest):
    found = strongest({("slot", 1): [1, 2]}, target=Regression(prior=(5,), deviation=10), towers=2)
    assert values(found.positive) == [("slot=1", 15)]


def test_a_weight_of_several_classes_is_relative_to_the_others(strongest):
    found = strongest({("slot", 1): [5, 8, 5], ("slot", 2): 7}, target=Multiclass(classes=tuple("abc")))
    assert [(weight.name, weight.towards, weight.value) for weight in found.positive] == [("slot=1", "b", 2)]
    assert {(weight.towards, weight.value) for weight in found.negative} == {("a", -1), ("c", -1)}


def test_a_table_is_searched_across_its_pieces(strongest, monkeypatch):
    monkeypatch.setattr(arrays, "_PIECE_BYTES", 4 * 7)
    found = strongest({("at.hour", hour): (hour * 7) % 24 - 12 for hour in range(24)})
    assert values(found.positive) == [("at.hour=17", 11), ("at.hour=10", 10), ("at.hour=3", 9)]
    assert values(found.negative) == [("at.hour=0", -12), ("at.hour=7", -11), ("at.hour=14", -10)]


@pytest.mark.parametrize("model", [{"join": "learned"}, {"type": "wide", "depth": 1}])
def test_weights_behind_further_layers_are_not_shown(strongest, model):
    assert strongest({("slot", 1): 1}, **model) is None
