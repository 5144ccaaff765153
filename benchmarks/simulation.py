"""Runs a daily job through simulated days on which everything goes wrong once, and checks that it needs no help.

The clicks come from known probabilities, so each live model is measured by its exact expected loss on the next day.
It is compared with scikit-learn's logistic regression, trained from nothing on the last clean days. That reference
sees final labels, which the job sees only days later.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import tomlkit
from pyspark.sql import SparkSession
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

import sparkwide
from sparkwide.models.bundle import Bundle
from sparkwide.spark import session
from sparkwide.storage.location import Location

ROWS, WINDOW, KEEP = 20_000, 7, 3
SITES, DEVICES, CAMPAIGN_DAYS, CAMPAIGNS_A_DAY = 50, 3, 20, 5
MEAN_DELAY, LONGEST_DELAY = 0.3, 1.9
MOST_LOSS, MOST_CALIBRATION_ERROR, MOST_DISK_GROWTH = 1.02, 0.05, 1.25
SETTLING_DAYS = 2
DAY = pd.Timedelta(days=1)


class Calendar(NamedTuple):
    """The day on which each event happens."""

    days: int
    first_checked: int
    missed: int
    empty: int
    corrupt: int
    fills_in: int
    adds_feature: int
    killed: int
    rolled_back: int

    @property
    def events(self) -> dict[int, str]:
        return {day: name.replace("_", " ") for name, day in list(self._asdict().items())[2:]}

    def is_checked(self, day: int) -> bool:
        return day >= self.first_checked and not any(0 <= day - event < SETTLING_DAYS for event in self.events)


LONG = Calendar(60, 10, missed=12, empty=17, corrupt=22, fills_in=28, adds_feature=35, killed=41, rolled_back=47)
SHORT = Calendar(12, 10, missed=2, empty=3, corrupt=5, fills_in=9, adds_feature=7, killed=7, rolled_back=8)


def date_of(day: int) -> str:
    return str(date(2026, 1, 1) + timedelta(day - 1))


@cache
def truth(day: int) -> pd.DataFrame:
    """Returns a day's clicks with their probabilities. Sites and the base rate drift, and campaigns come and go."""
    fixed, random = np.random.default_rng(0), np.random.default_rng(day)
    sites = fixed.normal(0, 0.7, SITES) + np.random.default_rng(1000).normal(0, 0.03, (day, SITES)).sum(axis=0)
    campaigns = fixed.normal(0, 0.4, 10_000)
    rows = pd.DataFrame(
        {
            "id": day * ROWS + np.arange(ROWS),
            "at": (pd.Timestamp(date_of(day)) + DAY * random.random(ROWS)).astype("datetime64[us]"),
            "site": random.integers(0, SITES, ROWS),
            "campaign": CAMPAIGNS_A_DAY * day + random.integers(0, CAMPAIGNS_A_DAY * CAMPAIGN_DAYS, ROWS),
            "device": random.integers(0, DEVICES, ROWS),
            "price": random.normal(size=ROWS),
        }
    )
    logits = sites[rows.site] + campaigns[rows.campaign] + 0.4 * (rows.device - 1) + 0.5 * rows.price
    rows["chance"] = expit(logits - 1.2 + 0.15 * np.sin(day / 9))
    delays = DAY * random.exponential(MEAN_DELAY, ROWS).clip(max=LONGEST_DELAY)
    return rows.assign(bought=(rows["at"] + delays).where(random.random(ROWS) < rows.chance).astype("datetime64[us]"))


@dataclass(frozen=True)
class World:
    folder: Path
    calendar: Calendar

    def visible(self, day: int) -> pd.DataFrame:
        """Returns a day's rows with the columns that the log has by then."""
        rows = truth(day).drop(columns=["device"] * (day < self.calendar.adds_feature))
        return rows if day >= self.calendar.fills_in else rows.assign(price=np.nan)

    def write_logs(self, today: int) -> None:
        """Writes today's log, and writes the days before it again with the conversions that have come since."""
        for day in range(max(today - 2, 1), today + 1):
            rows = self.visible(day).drop(columns="chance")
            rows["bought"] = rows.bought.where(rows.bought < pd.Timestamp(date_of(today + 1)))
            if day == self.calendar.corrupt:  # A faulty join has given the rows each other's features.
                features = ["site", "campaign"]
                rows[features] = np.random.default_rng(0).permutation(rows[features].to_numpy())
            (folder := self.folder / "logs" / date_of(day)).mkdir(parents=True, exist_ok=True)
            rows = rows.assign(label=rows.bought.notna())
            rows[: 0 if day == self.calendar.empty else ROWS].to_parquet(folder / "part.parquet", index=False)

    def job_file(self, day: int) -> Path:
        categories = ["site", "campaign", *["device"] * (day >= self.calendar.adds_feature)]
        job = {
            "workdir": f"{self.folder}/work/${{date}}",
            "input": {"path": f"{self.folder}/logs/${{date}}", "time": "at"},
            "label": {"column": "label", "time": "bought"},
            "features": [{"columns": categories, "encoding": "onehot"}, {"columns": "price", "encoding": "numeric"}],
            "model": {"type": "wide"},
            "train": {"init_from": str(self.live), "cold_start": day == 1, "window": WINDOW},
            "promote": {"to": str(self.live), "keep": KEEP},
        }
        (file := self.folder / "job.toml").write_text(tomlkit.dumps(job))
        return file

    @property
    def live(self) -> Path:
        return self.folder / "live"

    def kill_during_training(self, day: int) -> None:
        command = [
            sys.executable,
            "-m",
            "sparkwide",
            "run",
            self.job_file(day),
            "--promote",
            f"--var=date={date_of(day)}",
        ]
        checkpoints = self.folder / "work" / date_of(day) / "checkpoints"
        with subprocess.Popen(
            command, start_new_session=True, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        ) as process:
            while not any(checkpoints.glob("step-*")):
                if process.poll() is not None:
                    raise RuntimeError("The run ended before it could be killed.")
                time.sleep(0.01)
            os.killpg(process.pid, signal.SIGKILL)

    def reference(self, today: int) -> np.ndarray:
        """Returns the reference model's predictions for tomorrow."""
        days = set(range(max(today - WINDOW + 1, 1), today + 1)) - {self.calendar.corrupt, self.calendar.empty}
        known, asked = pd.concat(map(self.visible, sorted(days))), self.visible(today + 1)
        names = [name for name in ("site", "campaign", "device") if name in known]
        categories = OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32)
        categories.fit(known[names].fillna(-1).astype(int))

        def matrix(rows: pd.DataFrame) -> np.ndarray:
            price = rows.price.fillna(0).to_numpy(np.float32)
            return np.column_stack([categories.transform(rows[names].fillna(-1).astype(int)), price])

        model = LogisticRegression(C=0.3, max_iter=200).fit(matrix(known), known.bought.notna())
        return model.predict_proba(matrix(asked))[:, 1]

    def bulky_bytes(self) -> int:
        """Returns the size of the models and the encoded rows. Each day's small reports and logs stay for good."""
        small = {"logs", "journal", "report.html", "metrics.json", "train.json", "verdict.json"}
        files = (file for name in ("work", "live") for file in (self.folder / name).rglob("*"))
        return sum(
            x.stat().st_size for x in files if x.is_file() and small.isdisjoint(x.relative_to(self.folder).parts)
        )


def simulate(spark: SparkSession, world: World) -> list[str]:
    """Runs every day, prints a line for each, and returns what fell short."""
    calendar, faults, sizes = world.calendar, [], []
    print("day  verdict   loss ratio  calibration  disk MB  event")
    for day in range(1, calendar.days + 1):
        world.write_logs(day)
        verdict = "no run"
        if day == calendar.killed:
            world.kill_during_training(day)
        if day != calendar.missed:
            job = sparkwide.load_job(world.job_file(day), variables={"date": date_of(day)})
            found = sparkwide.run(job, spark=spark, promote=True).verdict
            verdict = "empty" if found is None else "promoted" if found.promoted else "refused"
        if day == calendar.rolled_back:
            sparkwide.rollback(world.live)
        tomorrow = world.visible(day + 1)
        predictions, chances = sparkwide.load(world.live).predict(tomorrow), tomorrow.chance.to_numpy()
        ratio = _expected_loss(chances, predictions) / _expected_loss(chances, world.reference(day))
        calibration = predictions.mean() / chances.mean()
        sizes.append(world.bulky_bytes())
        event = calendar.events.get(day, "")
        print(f"{day:3}  {verdict:8}  {ratio:10.4f}  {calibration:11.3f}  {sizes[-1] / 1e6:7.1f}  {event}", flush=True)
        if calendar.is_checked(day) and (ratio > MOST_LOSS or abs(calibration - 1) > MOST_CALIBRATION_ERROR):
            faults.append(f"On day {day} the loss ratio is {ratio:.4f}, and the calibration {calibration:.3f}.")

    learned = Bundle.open(Location.of(world.live)).manifest.data.days
    unlearned = {day.date: day.state for day in learned if day.state != "learned"}
    wanted = {date_of(calendar.empty): "empty", date_of(calendar.corrupt): "set aside"}
    if len(learned) != calendar.days or unlearned != wanted:
        faults.append(f"The model knows {len(learned)} days, and has not learned {unlearned}.")
    settled = 2 * (WINDOW + KEEP)
    if calendar.days > settled and max(sizes[settled:]) > MOST_DISK_GROWTH * max(sizes[:settled]):
        faults.append(f"Disk use grew from {max(sizes[:settled]):,} to {max(sizes[settled:]):,} bytes.")
    return faults


def _expected_loss(chances: np.ndarray, predictions: np.ndarray) -> float:
    return float(-np.mean(chances * np.log(predictions) + (1 - chances) * np.log1p(-predictions)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help=f"run {SHORT.days} days instead of {LONG.days}")
    calendar = SHORT if parser.parse_args().short else LONG
    folder = Path(tempfile.mkdtemp(prefix="sparkwide-simulation-"))
    with session.start({}, folder / "spark.log", slots=1, catalog=False, small=True) as spark:
        if faults := simulate(spark, World(folder, calendar)):
            sys.exit("\n".join([*faults, f"The runs are in {folder}."]))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
