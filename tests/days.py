"""A log that grows by days, and a job that learns it, for the tests of daily runs."""

import shutil
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit

import sparkwide
from sparkwide.dataset.stage import encode
from sparkwide.models.bundle import Bundle
from sparkwide.registry import live as registry
from sparkwide.storage.location import Location
from sparkwide.storage.pointer import Pointer, Promotion
from tests.running import stored, train_here

EFFECTS = np.linspace(-2, 1, 20)
ROWS, MOST_DAYS = 1000, 20
FEATURES = [
    {"columns": "site", "encoding": "onehot"},
    {"columns": "id", "encoding": "ids", "buckets": 4 * ROWS * MOST_DAYS},  # It tells which rows a split holds.
]


def date_of(day):
    return str(date(2026, 3, 1) + timedelta(day - 1))


def rows_of(day, count=ROWS):
    random = np.random.default_rng(day)
    site = random.integers(0, len(EFFECTS), count)
    at = pd.Timestamp(date_of(day)) + pd.to_timedelta(np.sort(random.integers(0, 86_400, count)), "s")
    label = random.random(count) < 1 / (1 + np.exp(-EFFECTS[site]))
    ids = 4 * ROWS * day + np.arange(count)
    return pd.DataFrame({"id": ids, "at": at.astype("datetime64[us]"), "site": site, "y": label.astype(int)})


def ids_of(*days):
    return sorted(number for day in days for number in rows_of(day).id)


class Log:
    def __init__(self, spark, folder, **sections):
        self.spark, self.folder, self.live = spark, folder, Location.of(folder / "live")
        self.store = folder / "work/days"
        self.sections = {
            "workdir": f"{folder}/work/${{date}}",
            "input": {"path": f"{folder}/logs/${{date}}"},
            "label": {"column": "y"},
            "features": FEATURES,
            "model": {"type": "wide"},
            "train": {"init_from": str(self.live), "cold_start": True, "epochs": 1},
            "promote": {"to": str(self.live)},
        } | sections

    def write(self, day, rows=None):
        self.remove(day)
        (folder := self.folder / "logs" / date_of(day)).mkdir(parents=True)
        (rows_of(day) if rows is None else rows).to_parquet(folder / "part.parquet", index=False)

    def remove(self, day):
        shutil.rmtree(self.folder / "logs" / date_of(day), ignore_errors=True)

    def job(self, day, **settings):
        (file := Path(self.folder, "job.toml")).write_text(tomlkit.dumps(self.sections))
        settings = {key.replace("__", "."): value for key, value in settings.items()}
        return sparkwide.load_job(file, settings, {"date": date_of(day)})

    def encode(self, day, **settings):
        return encode(self.spark, self.job(day, **settings))

    def learn(self, day, **settings):
        """Encodes and trains a day, and makes its model live without asking the gate."""
        encoded = encode(self.spark, job := self.job(day, **settings))
        train_here(job)
        model = Bundle.open(Location.of(job.workdir) / "model")
        entry = Promotion(model_id=model.model_id, as_of=job.as_of, workdir=job.workdir)
        registry.switch(self.live, Pointer.find(self.live), model, entry)
        return encoded


def ids_in(encoded, *splits):
    column = encoded.encoder.by_name["id"].stored
    return sorted(x for split in splits if encoded.rows(split) for x in stored(encoded, split)[column].to_pylist())


def states_of(encoded):
    return {int(day.date[-2:]): day.state for day in encoded.manifest.days}
