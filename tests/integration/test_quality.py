"""With every default, models come close to the truth that their rows were drawn from."""

import numpy as np
import pyarrow as pa
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from sparkwide import Job
from sparkwide.dataset.stage import encode
from tests import generated
from tests.running import changed, train_here

EFFECTS = {"user": 5000, "item": 2200, "site": 50}


def day(rows, seed, items=range(2000)):
    random, planted = np.random.default_rng(seed), np.random.default_rng(0)
    columns = {name: random.integers(0, size, rows) for name, size in EFFECTS.items()} | {
        "item": random.choice(items, rows)
    }
    price = random.normal(size=rows)
    truth = expit(sum(planted.normal(0, 0.7, size)[columns[name]] for name, size in EFFECTS.items()) + 0.5 * price - 1)
    return pa.table(columns | {"price": price, "y": random.random(rows) < truth}), truth


def test_sorted_input_comes_near_the_truth_and_a_warm_start_stays_near_it(spark, tmp_path):
    def fit(name, rows, **settings):
        job = Job.of(
            workdir=str(tmp_path / name),
            input={"path": generated.write(rows, tmp_path / f"{name}.parquet")},
            label={"column": "y"},
            features=[{"columns": list(EFFECTS), "encoding": "onehot"}, {"columns": "price", "encoding": "numeric"}],
        )
        encode(spark, job := changed(job, **settings))
        return train_here(job)

    def auc(predictions, rows):
        return roc_auc_score(rows["y"], predictions)

    first = fit("first", day(400_000, 1)[0].sort_by("y"))
    rows, truth = day(100_000, 2)
    print(figures := {"first": auc(first.predict(rows), rows), "truth": auc(truth, rows)})
    assert figures["first"] > figures["truth"] - 0.02

    a_tenth_new = range(200, 2200)
    next_day, (rows, truth) = day(30_000, 3, a_tenth_new)[0], day(100_000, 4, a_tenth_new)
    warm, cold = fit("warm", next_day, train__init_from=str(tmp_path / "first/model")), fit("cold", next_day)
    print(
        figures := {
            "warm": auc(warm.predict(rows), rows),
            "cold": auc(cold.predict(rows), rows),
            "truth": auc(truth, rows),
        }
    )
    assert figures["warm"] > max(figures["cold"] + 0.01, figures["truth"] - 0.025)
