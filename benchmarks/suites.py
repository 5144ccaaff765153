"""Each suite runs us and our peers in turn, and records the ratios that it is about."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from benchmarks import ours
from benchmarks.bench import Bench, Figures, measured_process, timed
from benchmarks.peers import spark as mllib
from benchmarks.peers.prepared import BUCKETS
from benchmarks.peers.protocol import auc
from sparkwide import Job
from sparkwide.cluster.stage import train
from sparkwide.cluster.supervisor import ALLOCATOR
from sparkwide.encode.stage import encode
from sparkwide.evaluate.stage import evaluate
from sparkwide.score.stage import score
from sparkwide.store.training import Training
from sparkwide.stream.batches import Stream
from sparkwide.stream.order import Share

WIDE = {"model": {"type": "wide"}}
SHORT = 120  # steps, where a whole pass would only repeat the same figure


def _clicks(bench: Bench, **sizes: int) -> dict[str, Any]:
    name = "-".join(["ours", *map(str, sizes.values())])
    return ours.clicks(bench.clicks(sizes.get("rows")), bench.folder / name, sizes.get("buckets", BUCKETS))


def _short(settings: dict[str, Any], **train: Any) -> dict[str, Any]:
    return settings | {"train": {"steps": SHORT, "batch_size": 4096, "valid_batches": 1} | train}


def wide(bench: Bench) -> None:
    bench.in_turn(
        {
            "wide": partial(bench.train, bench.encoded(_clicks(bench) | WIDE)),
            "Vowpal Wabbit": bench.peer("vowpal_wabbit", bench.clicks()),
            f"Keras fit, wide, {SHORT} steps": bench.peer(
                "keras_fit", bench.clicks(), "--model", "wide", "--max-steps", SHORT, own_environment=False
            ),
        }
    )
    bench.compare("`wide` against Vowpal Wabbit", "wide", "Vowpal Wabbit", "≥ 4")
    bench.compare("`wide` against Keras `fit`", "wide", f"Keras fit, wide, {SHORT} steps", "≥ 4")


def wide_deep(bench: Bench) -> None:
    data, keras = bench.clicks(), "Keras fit, wide & deep, 30 steps"
    contenders = {
        "wide_deep": partial(bench.train, bench.encoded(_clicks(bench))),
        "dense layers alone": partial(
            measured_process, [sys.executable, "-m", "benchmarks.limit"], {"GLIBC_TUNABLES": ALLOCATOR}
        ),
        "PyTorch": bench.peer("torch_wide_deep", data),
        "DeepCTR-Torch, 60 steps": bench.peer("deepctr_torch", data, "--max-steps", 60),
        keras: bench.peer("keras_fit", data, "--model", "wide_deep", "--max-steps", 30, own_environment=False),
    }
    bench.in_turn(contenders)
    bench.compare("`wide_deep` against Keras `fit`", "wide_deep", keras, "≥ 5")
    bench.compare(
        "`wide_deep` against the faster PyTorch",
        "wide_deep",
        max("PyTorch", "DeepCTR-Torch, 60 steps", key=bench.median),
        "≥ 1.5",
    )
    bench.compare("`wide_deep` against its dense layers alone", "wide_deep", "dense layers alone", "≥ 0.7")


def din(bench: Bench) -> None:
    settings = bench.encoded(ours.histories(bench.histories(), bench.folder / "ours-din"))
    bench.in_turn({"din": partial(bench.train, settings), "PyTorch DIN": bench.peer("torch_din", bench.histories())})
    bench.compare("DIN against PyTorch", "din", "PyTorch DIN", "≥ 1.5")


def tables(bench: Bench) -> None:
    usual, large = (
        bench.encoded(_short(_clicks(bench, rows=bench.rows // 10, buckets=size))) for size in (BUCKETS, 10 * BUCKETS)
    )
    bench.in_turn({"usual tables": partial(bench.train, usual), "10 times the tables": partial(bench.train, large)})
    bench.compare("A step's time with 10 times the tables", "usual tables", "10 times the tables", "≤ 1.25")
    sharded = bench.train(_short(large, shard_tables=True, steps=10), sorted(os.sched_getaffinity(0))[:2])
    bench.runs["10 times the tables, 2 shards"] = [sharded]
    bench.compare(
        "A worker's peak memory with 2 shards",
        "10 times the tables, 2 shards",
        "10 times the tables",
        "≤ 0.6",
        "peak_bytes",
    )


def workers(bench: Bench) -> None:
    settings, cores = bench.encoded(_clicks(bench)), sorted(os.sched_getaffinity(0))[:2]
    bench.in_turn(
        {
            "1 worker on 1 core": partial(bench.train, _short(settings), cores[:1]),
            "2 workers": partial(bench.train, _short(settings), cores),
            "2 workers, sharded": partial(bench.train, _short(settings, shard_tables=True), cores),
        }
    )
    for name in ("2 workers", "2 workers, sharded"):
        bench.compare(f"{name}, a core each, against 1", name, "1 worker on 1 core", "≥ 1.4")


def stream(bench: Bench) -> None:
    """Both hand over the same columns as NumPy. Only ours also verifies checksums, shuffles and makes batches."""
    encoded = Training.of(Job.of(**bench.encoded(_clicks(bench)))).encoded
    columns, petastorm = ["label", "weight", *encoded.encoder.stored_columns], Stream(encoded, "train", Share.of(4096))

    def bare() -> Iterator[object]:
        for file in map(pq.ParquetFile, (file.path for file in encoded.files("train"))):
            for group in range(file.num_row_groups):
                yield [column.to_numpy() for column in file.read_row_group(group, columns).columns]

    def speed(items: Callable[[], Iterator[object]]) -> Figures:
        began = time.perf_counter()
        for _ in items():
            pass
        return {"rows_per_second": encoded.rows("train") / (time.perf_counter() - began)}

    chunks = partial(petastorm.chunks, range(petastorm.steps_per_epoch), (1, 0))
    speed(chunks)
    bench.in_turn({"stream": partial(speed, chunks), "bare pyarrow": partial(speed, bare)})
    bench.compare("The stream against bare pyarrow", "stream", "bare pyarrow", "≥ 0.8")


def encoding(bench: Bench) -> None:
    spark, out = bench.spark, bench.folder / "scratch/out"
    for rows in (bench.rows // 10, bench.rows):  # the first round warms the JVM up
        contenders = {
            "encode": timed(partial(encode, spark, Job.of(**_clicks(bench, rows=rows)), force=True)),
            "copy to Parquet": timed(partial(mllib.copy_to_parquet, spark, bench.clicks(rows), out)),
            "FeatureHasher": timed(partial(mllib.feature_hasher, spark, bench.clicks(rows), out)),
        }
        bench.in_turn(contenders) if rows == bench.rows else [measure() for measure in contenders.values()]
    bench.compare("`encode`'s time against a copy to Parquet", "encode", "copy to Parquet", "≤ 1.5", "seconds")
    bench.compare("`encode`'s time against `FeatureHasher`", "encode", "FeatureHasher", "< 1", "seconds")


def end_to_end(bench: Bench) -> None:
    spark, out = bench.spark, bench.folder / "scratch/scored"
    job = Job.of(**_clicks(bench) | WIDE | {"score": {"path": str(out)}})

    def text_to_table() -> float:
        for stage in (encode, train, score):
            stage(spark, job, force=True)
        written = pq.read_table(out)
        return auc(np.array(written["label"].to_pylist(), int), written["prediction"].to_numpy())

    theirs = partial(mllib.logistic_regression, spark, bench.clicks(), bench.folder / "scratch/out")
    bench.in_turn({"text to table": timed(text_to_table), "MLlib, text to table": timed(theirs)})
    bench.compare("Raw text to a scored table against MLlib", "MLlib, text to table", "text to table", "≥ 2", "seconds")


def scoring(bench: Bench) -> None:
    spark, rows, keras = bench.spark, bench.clicks() / "train", bench.folder / "scratch/wide_deep.keras"
    bench.train(settings := bench.encoded(_short(_clicks(bench))))
    mllib.save_keras_model(keras)
    job = Job.of(**settings | {"score": {"path": str(bench.folder / "scratch/scored"), "input": {"path": str(rows)}}})
    theirs = partial(mllib.keras_udf, spark, rows, keras, bench.folder / "scratch/out")
    bench.in_turn({"score": timed(partial(score, spark, job, force=True)), "Keras in a pandas UDF": timed(theirs)})
    bench.compare("`score` against Keras in a pandas UDF", "Keras in a pandas UDF", "score", "≥ 3", "seconds")


def scale(bench: Bench) -> None:
    for rows in (bench.rows, 10 * bench.rows):
        settings = _clicks(bench, rows=rows) | WIDE
        scored = {"path": str(bench.folder / "scratch/scored"), "input": {"path": str(bench.clicks(rows) / "train")}}
        job = Job.of(**settings, score=scored)

        def training(settings: dict[str, Any] = settings) -> Figures:
            began = time.perf_counter()
            return bench.train(settings) | {"seconds": time.perf_counter() - began}

        stages = {
            stage.__name__: timed(partial(stage, bench.spark, job, force=True))
            for stage in (encode, train, evaluate, score)
        }
        bench.in_turn({f"{name}, {rows:,} rows": measure for name, measure in (stages | {"train": training}).items()})
    for name, figure, target in [*((name, "seconds", "≤ 11") for name in stages), ("train", "peak_bytes", "≤ 1.3")]:
        what = "time" if figure == "seconds" else "memory"
        bench.compare(
            f"`{name}`'s {what} with 10 times the rows",
            f"{name}, {10 * bench.rows:,} rows",
            f"{name}, {bench.rows:,} rows",
            target,
            figure,
        )


def command_line(bench: Bench) -> None:
    (bench.folder / "mistake.toml").write_text('workdir = "x"\n[lable]\n')
    calls = {"--help": ["--help"], "a job file's error": ["run", str(bench.folder / "mistake.toml")]}
    run = partial(subprocess.run, capture_output=True)
    bench.in_turn(
        {name: timed(partial(run, [sys.executable, "-m", "sparkwide", *words])) for name, words in calls.items()}
    )


SUITES = {
    suite.__name__: suite
    for suite in (command_line, encoding, stream, wide, wide_deep, din, workers, tables, scoring, end_to_end, scale)
}
