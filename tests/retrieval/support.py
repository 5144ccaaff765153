"""A made-up log in which each user takes items of one kind."""

import numpy as np
import pandas as pd

from sparkwide import Job

START, KINDS, ITEMS = pd.Timestamp("2026-03-01"), 6, 120
NEW_ITEMS = range(ITEMS, ITEMS + KINDS)


def events_of(seed, *, repeats, count=4000, users=300, days=90):
    random = np.random.default_rng(seed)
    user = random.integers(0, users, count)
    item = KINDS * (ITEMS // KINDS * random.random(count) ** 2).astype(int) + user % KINDS
    time = (START + pd.to_timedelta(random.integers(0, days * 24, count), "h")).as_unit("us")
    events = pd.DataFrame({"user": [f"u{x}" for x in user], "item": item, "time": time}).sort_values("time")
    return events if repeats else events.drop_duplicates(["user", "item"])


def job_for(folder, events, **sections):
    events.to_parquet(folder / "events.parquet", index=False)
    numbers = np.arange(ITEMS + KINDS)
    tags = [[f"kind{x % KINDS}", f"size{x // 40 % 3}"] for x in numbers]
    items = pd.DataFrame({"item": numbers, "tags": tags, "price": numbers % 7 * 1.5, "in_stock": numbers % 4 > 0})
    items.to_parquet(folder / "items.parquet")
    settings = {
        "workdir": str(folder / "work"),
        "input": {"path": str(folder / "events.parquet")},
        "history": {"user": "user", "item": "item", "time": "time", "max_length": 12},
        "label": {"task": "retrieval"},
        "join": {"path": str(folder / "items.parquet"), "on": "item"},
        "features": [{"columns": "tags", "encoding": "onehot"}, {"columns": "price", "encoding": "numeric"}],
        "model": {"embedding_dim": 16, "sampled_items": 32},
        "optimizer": {"layers": {"learning_rate": 0.02}},
        "train": {"epochs": 3, "batch_size": 128, "refit": False},
        "score": {"top": 5},
    }
    return Job.of(**settings | sections)
