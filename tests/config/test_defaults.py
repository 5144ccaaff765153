"""The settings that a job leaves out are chosen from its data, and those that it gives stay as they are."""

import pytest

from sparkwide import Job
from sparkwide.config.defaults import DataShape, defaults_for, with_defaults

SMALL = DataShape(rows=20_000, rarer_rows=6000, numbers=5, ids=1000, has_lists=False, has_statistics=True)


def filled(shape=SMALL, validates=True, **sections):
    job = Job.of(**{"workdir": "w", "label": {"column": "y"}, "features": [{"columns": "x"}]} | sections)
    return with_defaults(job, defaults_for(shape), validates=validates)


@pytest.mark.parametrize(
    ("shape", "sections", "network"),
    [
        (SMALL, {}, "tabm"),
        (SMALL._replace(rows=499), {}, "wide_deep"),
        (SMALL._replace(has_lists=True), {}, "wide_deep"),
        (SMALL._replace(rows=10**7), {}, "mlp"),
        (SMALL._replace(rows=10**7, has_statistics=False), {}, "wide_deep"),
        (SMALL, {"model": {"type": "dcn"}}, "dcn"),
        (SMALL._replace(has_lists=True), {"model": {"members": 2}}, "tabm"),
        (SMALL, {"model": {"batch_norm": True}}, "wide_deep"),
        (SMALL, {"features": [{"columns": "x"}, {"cross": ["x", "z"], "use": "wide"}]}, "wide_deep"),
    ],
)
def test_the_network_suits_the_data_and_the_keys_that_are_given(shape, sections, network):
    job = filled(shape, **sections)
    assert job.model.type == network
    assert with_defaults(Job.of(**job.settings()), defaults_for(shape)) == job


def test_a_key_amends_the_chosen_optimizer_and_a_type_replaces_it():
    amended = filled(optimizer={"layers": {"learning_rate": 0.02}}).optimizer
    assert (amended.layers.learning_rate, amended.layers.decay, amended.embeddings.learning_rate) == (0.02, 0.5, 0.02)
    replaced = filled(optimizer={"layers": {"type": "adam"}}).optimizer
    assert (replaced.layers.learning_rate, replaced.layers.decay, replaced.embeddings.weight_decay) == (0.001, 0, 0)


def test_a_given_patience_still_counts_epochs_and_no_run_goes_on_blindly():
    assert (filled().train.validations, filled().train.epochs) == (4, 40)
    assert filled(train={"patience": 3}).train.validations == 1
    assert filled(train={"steps": 10**6}).train.epochs is filled(validates=False).train.epochs is None


def test_rare_positives_get_larger_batches_and_more_decay():
    common, rare = (filled(SMALL._replace(rows=150_000, rarer_rows=count)) for count in (50_000, 200))
    assert (common.train.batch_size, rare.train.batch_size) == (512, 2048)
    assert rare.optimizer.layers.decay > 10 * common.optimizer.layers.decay
