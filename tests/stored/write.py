"""Writes examples of what the installed sparkwide stores: `python -m tests.stored.write FOLDER`.

It uses the public API alone, so it runs under any release.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.csv
import tomlkit

import sparkwide
from tests import generated

HOME = "/example"
"""Stands for the examples' folder in every stored path."""
COMMAND = [sys.executable, "-m", "sparkwide"]
SMALL = {"embedding_dim": 2, "hidden": [4]}
NETWORKS = {
    "din": {"model": SMALL | {"type": "din", "activation": "dice", "attention_hidden": [3]}},
    "dcn": {
        "model": SMALL | {"type": "dcn", "cross_rank": 2},
        "features": [
            {"columns": ["site"], "encoding": "onehot", "embedding_dim": 3, "optimizer": {"type": "adagrad"}},
            {"columns": ["seen"], "encoding": "ids", "pooling": "concat", "max_length": 3},
            {"columns": ["price"], "encoding": "numeric", "use": "deep"},
        ],
    },
    "multiclass": {
        "model": SMALL,
        "label": {"column": "device", "task": "multiclass"},
        "features": generated.FEATURES[:2],
    },
    "custom": {"model": {"type": "custom", "network": "gated:Gated", "arguments": {"units": 3}, "embedding_dim": 2}},
}


def save(folder, settings):
    folder.mkdir(exist_ok=True)
    (folder / "job.toml").write_text(tomlkit.dumps(settings))
    return folder / "job.toml"


def expect(folder, bundle):
    rows = [row | {"at": row["at"].isoformat()} for row in generated.clicks(20, seed=8).to_pylist()]
    model = sparkwide.load(bundle)
    outputs = model.probabilities(rows) if len(model.classes) else model.predict(rows)
    (folder / "expected.json").write_text(json.dumps({"rows": rows, "predictions": outputs.tolist()}))


def write_networks(root):
    clicks = generated.write(generated.clicks(300, seed=7), root / "clicks.parquet")
    for name, changes in NETWORKS.items():
        job = save(root / name, generated.settings(root / name, clicks, **changes))
        for stage in ("encode", "train"):
            subprocess.check_call([*COMMAND, stage, job])
        expect(root / name, shutil.move(root / name / "work/model", root / name / "model"))
        shutil.rmtree(root / name / "work")


def write_days(folder):
    """Two days have run, and the third one's rows wait."""
    job = save(
        folder,
        generated.settings(
            folder,
            f"{folder}/${{date}}.parquet",
            workdir=f"{folder}/work/${{date}}",
            model=SMALL,
            train={"epochs": 3, "init_from": f"{folder}/live", "cold_start": True, "learn_held_out": True},
            score={"path": f"{folder}/predictions", "partition": {"dt": "${date}"}},
            promote={"to": f"{folder}/live", "max_auc_drop": 0.05, "tolerance": 0.05},
        ),
    )
    for day in (1, 2, 3):
        generated.write(generated.clicks(1000, seed=day), folder / f"2024-05-0{day}.parquet")
    for day in (1, 2):
        for stage in ("run", "promote"):
            subprocess.check_call([*COMMAND, stage, job, "--var", f"date=2024-05-0{day}"])
    expect(folder, folder / "live")
    shutil.rmtree(folder / "work/2024-05-01")


def write_unfinished(folder):
    """A run on text, split by key, that was killed after a checkpoint."""
    folder.mkdir()
    rows = generated.clicks(600, seed=4)
    seen = ["|".join(map(str, items)) for items in rows["seen"].to_pylist()]
    pyarrow.csv.write_csv(rows.drop_columns("seen").append_column("seen", [np.array(seen)]), folder / "clicks.csv")
    features = [block | {"separator": "|"} if block.get("share") else block for block in generated.FEATURES]
    train = {"epochs": 40, "batch_size": 64, "patience": 0, "keep": "last"}
    changes = {"features": features, "split": {"key": ["user", "device"]}, "train": train, **NETWORKS["din"]}
    job = save(folder, generated.settings(folder, f"{folder}/clicks.csv", **changes))
    subprocess.check_call([*COMMAND, "encode", job])
    with subprocess.Popen([*COMMAND, "train", job]) as training:
        while not any(folder.glob("work/checkpoints/*/manifest.json")):
            time.sleep(0.01)
        training.terminate()
    shutil.copytree(folder / "work", folder / "killed")
    subprocess.check_call([*COMMAND, "train", job])
    expect(folder, folder / "work/model")
    shutil.rmtree(folder / "work")
    shutil.move(folder / "killed", folder / "work")


def main(target):
    os.environ["PYTHONPATH"] = os.pathsep.join([*sys.path, str(Path(__file__).parents[2] / "conf/networks")])
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write_days(root / "days")
        write_unfinished(root / "unfinished")
        write_networks(root)
        for file in [*root.rglob("*.json"), *root.rglob("*.toml"), *root.rglob("*.html")]:
            file.write_text(file.read_text().replace(scratch, HOME))
        shutil.copytree(root, target, ignore=shutil.ignore_patterns("logs", ".*.crc", "report.html"))


if __name__ == "__main__":
    main(sys.argv[1])
