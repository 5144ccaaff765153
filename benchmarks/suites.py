"""Each suite runs us and our peers in turn, and records the ratios that it is about."""

import shutil
import subprocess
import sys
from functools import partial
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import tomlkit

from benchmarks import against_release, daily, data, logs, ours
from benchmarks.bench import SEED, TWO_CORES, Bench, like_a_worker, timed
from benchmarks.peers import spark as mllib
from benchmarks.peers.prepared import BUCKETS
from benchmarks.peers.protocol import auc
from benchmarks.results import Figures, Results
from sparkwide import Job
from sparkwide.dataset.stage import encode
from sparkwide.evaluation.stage import evaluate
from sparkwide.host import gpu_memory_bytes
from sparkwide.inference.scoring.stage import score
from sparkwide.pipeline import running
from sparkwide.training.cluster.stage import train

WIDE = {"model": {"type": "wide"}}


def _clicks(bench: Bench, rows: int | None = None, buckets: int = BUCKETS) -> dict[str, Any]:
    rows = rows or bench.rows
    return ours.clicks(bench.clicks(rows), bench.folder / f"ours-{rows}-{buckets}", buckets)


def _short(settings: dict[str, Any], **train: Any) -> dict[str, Any]:
    """Where a whole pass would only repeat the same figure."""
    return settings | {"train": ours.PLAIN_TRAINING | {"steps": 120, "batch_size": 4096, "valid_batches": 1} | train}


def _scoring(bench: Bench, rows: int) -> dict[str, Any]:
    return {"score": {"path": str(bench.scratch / "scored"), "input": {"path": str(bench.clicks(rows) / "train")}}}


def wide(bench: Bench) -> Results:
    us, keras = "`wide`", "Keras `fit`, wide"
    results = bench.in_turn(
        {
            us: partial(bench.train, bench.encoded(_clicks(bench) | WIDE)),
            "Vowpal Wabbit": bench.peer("vowpal_wabbit", bench.clicks()),
            keras: bench.peer("keras_fit", bench.clicks(), "--model", "wide"),
        },
        chart="Wide, with FTRL: rows a second",
    )
    results.compare("`wide` ÷ Vowpal Wabbit", us, "Vowpal Wabbit", "≥ 6")
    results.compare("`wide` ÷ Keras `fit`", us, keras)
    return results


def wide_deep(bench: Bench) -> Results:
    us, keras, deepctr = "`wide_deep`", "Keras `fit`, 120 steps", "DeepCTR-Torch, 60 steps"
    results = bench.in_turn(
        {
            us: partial(bench.train, bench.encoded(_clicks(bench))),
            "Its dense layers alone": like_a_worker("limit"),
            "PyTorch": bench.peer("torch_wide_deep", bench.clicks()),
            "PyTorch, compiled": bench.peer("torch_wide_deep", bench.clicks(), "--compile"),
            deepctr: bench.peer("deepctr_torch", bench.clicks(), "--max-steps", 60),
            keras: bench.peer("keras_fit", bench.clicks(), "--model", "wide_deep", "--max-steps", 120),
        },
        chart="Wide & deep: rows a second",
    )
    results.compare("`wide_deep` ÷ Keras `fit`", us, keras, "≥ 5")
    fastest = max("PyTorch", "PyTorch, compiled", deepctr, key=results.median)
    results.compare("`wide_deep` ÷ the fastest PyTorch", us, fastest, "≥ 1.7")
    results.compare("`wide_deep` ÷ its dense layers alone", us, "Its dense layers alone", "≥ 0.85")
    return results


def gpu(bench: Bench) -> Results:
    """One replica's speed on the first GPU, and how much of its time it waits for the host. Without one, the CPU's."""
    contenders = {}
    for what, changes in {"`wide_deep`": {}, "`wide`": WIDE}.items():
        (file := bench.scratch / f"{len(contenders)}.toml").write_text(
            tomlkit.dumps(bench.encoded(_clicks(bench) | changes))
        )
        contenders[f"{what}, on {'a GPU' if gpu_memory_bytes() else 'the CPU'}"] = like_a_worker("idling", str(file))
    return bench.in_turn(contenders)


def din(bench: Bench) -> Results:
    settings = bench.encoded(ours.histories(bench.histories(), bench.folder / "ours-din"))
    peers = {
        "PyTorch DIN": bench.peer("torch_din", bench.histories()),
        "PyTorch DIN, compiled": bench.peer("torch_din", bench.histories(), "--compile"),
    }
    results = bench.in_turn({"`din`": partial(bench.train, settings)} | peers, chart="DIN: rows a second")
    results.compare("`din` ÷ the faster PyTorch", "`din`", max(peers, key=results.median), "≥ 1.5")
    return results


def tables(bench: Bench) -> Results:
    usual, large = (bench.encoded(_short(_clicks(bench, bench.rows // 10, n))) for n in (BUCKETS, 10 * BUCKETS))
    results = bench.in_turn({"Usual tables": partial(bench.train, usual), "10× tables": partial(bench.train, large)})
    results.compare("A step's time, 10× tables ÷ usual", "Usual tables", "10× tables", "≤ 1.25")
    sharded = bench.train(_short(large, shard_tables=True, steps=10), TWO_CORES)
    results.runs["10× tables in 2 shards"] = [{"peak_bytes": sharded["peak_bytes"]}]
    return results


def large_table(bench: Bench) -> Results:
    """Tables of over 100 million rows, with a checkpoint in the middle of training."""
    rows = bench.rows // 10
    settings = _short(_clicks(bench, rows, 3_850_000), steps=100, checkpoint_steps=50) | _scoring(bench, rows)
    settings["model"] |= {"embedding_dim": 4}
    works = {
        "`train`, 100M table rows": partial(bench.train, bench.encoded(settings)),
        "`score`, 100M table rows": partial(score, bench.spark, Job.of(**settings), force=True),
    }
    results = bench.in_turn({name: timed(work) for name, work in works.items()})
    shutil.rmtree(settings["workdir"])  # It takes 18 GB.
    return results


def epochs(bench: Bench) -> Results:
    settings = bench.encoded(_clicks(bench, bench.rows // 10))
    trainings = {f"{n} epochs": settings["train"] | {"epochs": n, "patience": 0} for n in (5, 50)}
    results = bench.in_turn({name: partial(bench.train, settings | {"train": x}) for name, x in trainings.items()})
    results.compare("`train`'s memory, 50 epochs ÷ 5", "50 epochs", "5 epochs", figure="peak_bytes")
    return results


def workers(bench: Bench) -> Results:
    """Each worker has one core, and 4,096 rows a step."""
    one = _short(settings := bench.encoded(_clicks(bench)))
    two, sharded = (_short(settings, batch_size=8192, shard_tables=x) for x in (False, True))
    results = bench.in_turn(
        {
            "1 worker on 1 core": partial(bench.train, one, TWO_CORES[:1]),
            "2 workers": partial(bench.train, two, TWO_CORES),
            "2 workers, sharded": partial(bench.train, sharded, TWO_CORES),
            "2 separate runs": partial(bench.train_apart, one, TWO_CORES),
        }
    )
    for name, goal in {"2 workers": "", "2 workers, sharded": "≥ 1.5", "2 separate runs": ""}.items():
        results.compare(f"{name}, a core each ÷ 1", name, "1 worker on 1 core", goal)
    return results


def stream(bench: Bench) -> Results:
    folder = f"{bench.encoded(_clicks(bench))['workdir']}/encoded"
    ways = {"Petastorm's row groups": "row_groups", "Shuffled batches": "batches", "Bare pyarrow": "bare"}
    results = bench.in_turn({name: like_a_worker("reading", way, folder) for name, way in ways.items()})
    for name in ("Petastorm's row groups", "Shuffled batches"):
        results.compare(f"{name} ÷ bare pyarrow", name, "Bare pyarrow", "≥ 0.8")
    return results


def encoding(bench: Bench) -> Results:
    def contenders(rows: int) -> dict[str, Any]:
        spark, text, out = bench.spark, bench.clicks(rows), bench.scratch / "out"
        return {
            "`encode`": timed(partial(encode, spark, Job.of(**_clicks(bench, rows)), force=True)),
            "A copy to Parquet": timed(partial(mllib.copy_to_parquet, spark, text, out)),
            "`FeatureHasher`": timed(partial(mllib.feature_hasher, spark, text, out)),
        }

    for warm_up in contenders(bench.rows // 10).values():
        warm_up()
    results = bench.in_turn(contenders(bench.rows))
    results.compare("`encode`'s time ÷ a copy to Parquet", "`encode`", "A copy to Parquet", "≤ 1.5", "seconds")
    results.compare("`encode`'s time ÷ `FeatureHasher`", "`encode`", "`FeatureHasher`", "< 1", "seconds")
    return results


def bags(bench: Bench) -> Results:
    contenders = {}
    for name, long in {"Bags of 3": 3, "Bags of 3, and three of 5,000": 5000}.items():
        data.write_bags(file := bench.scratch / f"bags-{long}.parquet", long, SEED)
        settings = ours.plain(file, bench.scratch / f"bags-{long}", columns="items", buckets=10_000)
        contenders[name] = partial(bench.train, bench.encoded(settings | {"train": {"epochs": 7, "patience": 0}}))
    results = bench.in_turn(contenders)
    results.compare("A step's time, with three bags of 5,000 ÷ without", *contenders, "< 2")
    return results


def end_to_end(bench: Bench) -> Results:
    spark, out = bench.spark, bench.scratch / "scored"
    job = Job.of(**_clicks(bench) | WIDE | {"workdir": str(bench.scratch / "whole"), "score": {"path": str(out)}})

    def text_to_table() -> Figures:
        """As `run` does it, but with no metrics or report, which the peer has not either."""
        shutil.rmtree(job.workdir, ignore_errors=True)
        with running(job, "encode", "train", "score", spark=spark):
            stages = {
                f"{stage.__name__}_seconds": timed(partial(stage, spark, job, force=True))()["seconds"]
                for stage in (encode, train, score)
            }
        written = pq.read_table(out)
        return stages | {"auc": auc(np.array(written["label"].to_pylist(), int), written["prediction"].to_numpy())}

    theirs = partial(mllib.logistic_regression, spark, bench.clicks(), bench.scratch / "out")
    results = bench.in_turn({"Text to table": timed(text_to_table), "MLlib, text to table": timed(theirs)})
    results.compare("Text to table, MLlib's time ÷ ours", "MLlib, text to table", "Text to table", "≥ 12", "seconds")
    return results


def scoring(bench: Bench) -> Results:
    spark, rows, model = bench.spark, bench.rows // 2, bench.scratch / "wide_deep.keras"
    bench.train(settings := bench.encoded(_short(_clicks(bench), steps=10)))
    mllib.save_keras_model(model)
    theirs = partial(mllib.keras_udf, spark, bench.clicks(rows) / "train", model, bench.scratch / "out")
    peers = {"Keras UDF, tuned": theirs, "Keras UDF, default batches": partial(theirs, tuned=False)}
    works = {"`score`": partial(score, spark, Job.of(**settings | _scoring(bench, rows)), force=True)} | peers
    works["Parsing alone"] = partial(mllib.parse, spark, bench.clicks(rows) / "train")
    for warm_up in ("`score`", "Keras UDF, tuned"):  # or the first pays for everyone's import of TensorFlow
        works[warm_up]()
    results = bench.in_turn({name: timed(work) for name, work in works.items()})
    for name in peers:
        results.compare(f"{name}: its time ÷ `score`'s", name, "`score`", "≥ 3.5", "seconds")
    results.compare("Keras UDF, tuned: its time ÷ parsing alone", "Keras UDF, tuned", "Parsing alone", "", "seconds")
    return results


def scale(bench: Bench) -> Results:
    """A share of the rows is held out, so that `evaluate`'s grow with the others."""
    shares = {"workdir": str(bench.scratch / "scale"), "split": {"valid": 0.05, "test": 0.05}}
    jobs = (_clicks(bench, rows) | WIDE | _scoring(bench, rows) | shares for rows in (bench.rows, 10 * bench.rows))
    results = _tenfold(bench, "rows", *jobs)
    results.compare("`train`'s memory, 10× rows", "`train`, 10× rows", "`train`, usual rows", "≤ 1.3", "peak_bytes")
    return results


def columns(bench: Bench) -> Results:
    """100 and 1,000, each of them both `onehot` and `hash`."""

    def job(count: int) -> dict[str, Any]:
        data.write_columns(file := bench.scratch / f"columns-{count}.parquet", count, SEED)
        return ours.plain(file, bench.scratch / "columns") | {
            "features": [{"columns": "c*", "encoding": kind} for kind in ("onehot", "hash")],
            "train": {"epochs": 1},
            "score": {"input": {"path": str(file)}},
        }

    return _tenfold(bench, "columns", job(100), job(1000))


def _tenfold(bench: Bench, what: str, usual: dict[str, Any], large: dict[str, Any]) -> Results:
    """The time of each stage, for a job and for one with ten times `what`."""

    def stages(settings: dict[str, Any], size: str) -> dict[str, Any]:
        works = {x: partial(x, bench.spark, Job.of(**settings), force=True) for x in (encode, train, evaluate, score)}
        works[train] = partial(bench.train, settings)
        return {f"`{stage.__name__}`, {size} {what}": timed(work) for stage, work in works.items()}

    for warm_up in stages(usual, "usual").values():  # a cold JVM would flatter the ratio
        warm_up()
    results = bench.in_turn(stages(usual, "usual") | stages(large, "10×"))
    for name in ("`encode`", "`train`", "`evaluate`", "`score`"):
        results.compare(f"{name}'s time, 10× {what}", f"{name}, 10× {what}", f"{name}, usual {what}", "≤ 11", "seconds")
    return results


def command_line(bench: Bench) -> Results:
    (mistake := bench.scratch / "mistake.toml").write_text('workdir = "x"\n[lable]\n')
    calls = {"`sparkwide --help`": ["--help"], "A job file's error": ["run", str(mistake)]}
    run = partial(subprocess.run, capture_output=True)
    return bench.in_turn(
        {name: timed(partial(run, [sys.executable, "-m", "sparkwide", *words])) for name, words in calls.items()}
    )


SUITES = {
    suite.__name__: suite
    for suite in (
        wide,
        wide_deep,
        gpu,
        din,
        tables,
        large_table,
        epochs,
        workers,
        stream,
        encoding,
        daily.window,
        daily.fitted_features,
        logs.log_scale,
        logs.log_requests,
        columns,
        bags,
        against_release.release_running,
        against_release.release_advising,
        against_release.release_encoding,
        against_release.release_feeding,
        against_release.release_checkpointing,
        against_release.release_training,
        against_release.release_predicting,
        end_to_end,
        scoring,
        scale,
        command_line,
    )
}
