import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import sparkwide
from tests.days import FEATURES, Log, date_of, ids_in, ids_of, rows_of
from tests.running import report_of


@pytest.mark.slow
def test_the_newest_rows_reach_the_model_but_not_its_metrics(spark, tmp_path):
    split, train = {"by": "time", "column": "at"}, {"refit": True, "epochs": 5, "patience": 0}
    features = [*FEATURES, {"columns": "site", "encoding": "target"}]
    log = Log(spark, tmp_path, split=split, features=features, optimizer={"wide": {"learning_rate": 0.2}}, score={})
    log.sections["train"] |= train
    log.sections["input"]["keys"] = ["id", "y"]
    rows = rows_of(1, 3000)
    rows.loc[2500::4, ["site", "y"]] = 99, 1  # Only the held-out rows have this site.
    log.write(1, rows)
    result = sparkwide.run(job := log.job(1), spark=spark, promote=True)

    asked = [{"site": 99, "id": 0}]
    judged = sparkwide.load(f"{job.workdir}/judged")
    assert judged.predict(asked)[0] < 0.55
    assert sparkwide.load(str(log.live)).predict(asked)[0] == result.model.predict(asked)[0] > 0.8
    assert (report_of(job)["model_id"], report_of(job)["days"]) == (result.verdict.candidate, [date_of(1)])

    scored = pd.read_parquet(f"{job.workdir}/predictions").merge(rows.drop(columns="y"), on="id")
    np.testing.assert_allclose(scored.prediction, judged.predict(scored), atol=1e-6)
    for figures in (result.metrics["test"], result.verdict.metrics["candidate"]):
        np.testing.assert_allclose(figures["logloss"], log_loss(scored.y, scored.prediction), rtol=1e-5)
    assert sparkwide.run(job, spark=spark).model.model_id == result.model.model_id

    log.write(2)
    assert ids_in(log.encode(2), "train", "valid", "test") == ids_of(2)
