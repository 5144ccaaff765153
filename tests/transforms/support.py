"""A log of purchases with its side tables, and what plain pandas says each row may see."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2026-03-01", tz="UTC")
WINDOWS = {"6h": pd.Timedelta(hours=6), "2d": pd.Timedelta(days=2)}
SECTIONS = {
    "label": {"column": "y", "time": "known"},
    "aggregate": [
        {"by": ["user", "item"], "windows": list(WINDOWS), "sum": ["y", "amount"]},
        {"by": "brand", "windows": list(WINDOWS)},
    ],
    "history": {"user": "user", "item": "item", "time": "ts", "attributes": "brand", "max_length": 4},
}


def log_of(seed, rows=400, days=6):
    """Times are whole hours, so that many tie and many lie exactly a window apart. The rows are in no order."""
    random = np.random.default_rng(seed)
    hours = random.choice(np.setdiff1d(np.arange(24 * days), np.arange(50, 80)), rows)
    log = pd.DataFrame(
        {
            "id": seed * 10_000 + np.arange(rows),
            "user": [f"u{x}@example.org" for x in np.minimum(random.zipf(1.6, rows), 12)],
            "item": random.integers(0, 7, rows),
            "ts": (START + pd.to_timedelta(hours, "h")).as_unit("us"),
            "amount": np.where(random.random(rows) < 0.1, np.nan, random.normal(5, 3, rows).round(2)),
            "y": (random.random(rows) < 0.4).astype(int),
        }
    )
    return log.assign(known=(log.ts + pd.to_timedelta(random.integers(0, 30, rows), "h")).where(log.y == 1))


def items():
    return pd.DataFrame({"item": range(6), "brand": ["acme", "bolt", "acme", None, "core", "bolt"], "unread": "x"})


def prices(seed):
    random = np.random.default_rng(seed)
    hours = np.concatenate([random.choice(140, 4, replace=False) for _ in range(6)])
    since = (START + pd.to_timedelta(hours, "h")).as_unit("us")
    return pd.DataFrame({"item": np.repeat(range(6), 4), "since": since, "price": random.integers(1, 99, 24) / 4})


def joins(folder, seed=0):
    items().to_csv(folder / "items.csv", index=False)
    prices(seed).to_parquet(folder / "prices.parquet")
    return [
        {"path": str(folder / "items.csv"), "on": "item"},
        {"path": str(folder / "prices.parquet"), "on": "item", "time": "since"},
    ]


def oracle(asked, log, seed=0):
    """Returns the rows of `asked` with all that `SECTIONS` and `joins` give them."""
    asked, log = (rows.merge(items()[["item", "brand"]], "left", "item") for rows in (asked, log))
    versions, found = prices(seed).sort_values("since"), []
    for row in asked.itertuples():
        earlier = log[log.ts < row.ts].sort_values(["ts", "item"])
        own = versions[(versions.item == row.item) & (versions.since < row.ts)]
        figures = {"price": own.price.iloc[-1] if len(own) else np.nan}
        for block in SECTIONS["aggregate"]:
            by = np.atleast_1d(block["by"]).tolist()
            key, name = [getattr(row, column) for column in by], "_".join(by)
            same = earlier[(earlier[by] == key).all(axis=1)]
            made = {f"{name}_since": (row.ts - same.ts.max()).total_seconds() if len(same) else np.nan}
            for window, length in WINDOWS.items():
                within = same[same.ts >= row.ts - length]
                made[f"{name}_count_{window}"] = len(within)
                if "sum" in block:
                    made[f"{name}_y_{window}"] = (within.known < row.ts).sum()
                    made[f"{name}_amount_{window}"] = within.amount.sum()
            figures |= dict.fromkeys(made, np.nan) if pd.isna(key).any() else made
        taken = earlier[earlier.user == row.user].tail(4)
        brands = [None if pd.isna(brand) else brand for brand in taken.brand]
        found.append(figures | {"item_history": taken.item.tolist(), "brand_history": brands})
    return pd.concat([asked, pd.DataFrame(found)], axis=1)
