"""Made-up clicks with a column of every kind, drawn from a known logistic model."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

SITES = ["news", "shop", "mail", "<script>alert(1)</script>", "=1+1", "null", "", None]
SITE_EFFECTS = np.array([-1.5, 1.5, 0.0, 2.0, -0.5, 0.5, -1.0, 1.0])

FEATURES = [
    {"columns": ["site", "item"], "encoding": "onehot"},
    {"columns": ["user"], "encoding": "hash", "buckets": 500},
    {"columns": ["device"], "encoding": "split_hash", "distinct": 3},
    {"columns": ["slot"], "encoding": "ids", "buckets": 4, "when_scoring": 0},
    {"columns": ["price"], "encoding": "numeric"},
    {"columns": ["price"], "encoding": "bucketize", "buckets": 8},
    {"columns": ["at"], "encoding": "time", "timezone": "Europe/Berlin"},
    {"columns": ["seen"], "encoding": "onehot", "share": "item", "max_length": 4},
    {"columns": ["tags"], "encoding": "hash", "buckets": 64, "separator": "|", "pooling": "mean"},
    {"cross": ["site", "device"], "use": "wide", "buckets": 1000},
]


def clicks(rows, seed=0):
    random = np.random.default_rng(seed)
    site, device, item = (random.integers(0, count, rows) for count in (len(SITES), 3, 30))
    price = random.lognormal(2, 1, rows)
    logit = SITE_EFFECTS[site] + np.cos(item) - 0.5 * np.log(price) + 1.5 * ((site == 0) & (device == 1))
    return pa.table(
        {
            "id": 2**63 - 1 - np.arange(rows),
            "click": (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(np.int32),
            "site": [SITES[index] for index in site],
            "device": np.array(["phone", "desk", "tv"])[device],
            "item": item,
            "user": pa.array(2**63 - 1 - random.integers(0, 200, rows), mask=random.random(rows) < 0.05),
            "slot": random.integers(0, 4, rows),
            "price": pa.array(price, mask=random.random(rows) < 0.1),
            "at": pa.array(pd.to_datetime(1_700_000_000 + random.integers(0, 10**7, rows), unit="s", utc=True)).cast(
                pa.timestamp("us", "UTC")
            ),
            "seen": [random.integers(0, 30, length).tolist() for length in random.integers(0, 7, rows)],
            "tags": ["|".join("abcdef"[:length]) for length in random.integers(0, 6, rows)],
        }
    )


def write(table, path):
    pq.write_table(table, path)
    return str(path)


def settings(folder, path, **changes):
    """A job over `clicks`, as the keys of a job file."""
    return {
        "workdir": str(folder / "work"),
        "input": {"path": path, "keys": ["id", "click"]},
        "label": {"column": "click"},
        "features": FEATURES,
        "model": {"embedding_dim": 4, "hidden": [16, 8]},
        "train": {"epochs": 3, "batch_size": 100, "patience": 0},
    } | changes


def outcomes(rows, seed=0):
    """`clicks`, with a label of every kind and what those need."""
    table, random = clicks(rows, seed), np.random.default_rng([seed, 1])
    vectors, years = random.normal(size=(rows, 3)), random.uniform(0.2, 3, rows)
    signal = np.cos(table["item"].to_numpy()) + vectors[:, 0]
    buy = table["click"].to_numpy() * (random.random(rows) < 1 / (1 + np.exp(-signal)))
    columns = {
        "vector": pa.array(vectors.tolist()),
        "years": years,
        "query": seed * rows + random.integers(0, rows // 8, rows),
        "buy": buy,
        "spend": buy * random.gamma(2, 20 * np.exp(signal / 2)),
        "claims": random.poisson(years * np.exp(signal) / 2),
        "value": 100 + 10 * signal + 3 * random.standard_t(3, rows),
        "grade": np.digitize(signal + random.normal(size=rows) / 2, [0.5, 1.5]),
        "kind": pa.array(
            np.where(signal > 0.5, "a", np.where(signal > -0.5, "b", "c")), mask=random.random(rows) < 0.3
        ),
    }
    return pa.table(dict(zip(table.column_names, table.columns, strict=True)) | columns)
