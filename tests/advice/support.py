"""Made-up data, and the commands as a user calls them."""

import numpy as np
import pyarrow as pa
from typer.testing import CliRunner

from sparkwide.advice.proposal import Wishes, propose
from sparkwide.advice.sample import Sample
from sparkwide.cli.commands import app
from sparkwide.config import Source


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def proposed(columns, label="y", *, dialect=None, source=None, **options):
    """As from a CSV file, in which everything is text."""
    table = pa.table({name: [None if x is None else str(x) for x in values] for name, values in columns.items()})
    sample = Sample(table, len(table), format="csv", dialect={"delimiter": ",", "header": True} | (dialect or {}))
    return propose(sample, Source(path=("data.csv",), **source or {}), label, Wishes(**options))


def write_orders(path, rows):
    """Orders as a German spreadsheet saves them. Returns whether each was bought, and its true probability."""
    random = np.random.default_rng(3)
    item, region = random.integers(0, 60, rows), random.integers(0, 3, rows)
    price, discount = random.lognormal(6, 1, rows).round(2), random.random(rows).round(3)
    # 007 and 0007 are different items, with opposite effects.
    items = [f"{number // 2:0{3 + number % 2}d}" for number in item]
    logit = 1.2 * (item % 2 * 2 - 1) * np.cos(item // 2) + region - 1 - (np.log(price) - 6) + 3 * (discount - 0.5)
    truth = 1 / (1 + np.exp(-logit))
    bought = random.random(rows) < truth
    regions = np.array(["Süd", "Nord", "Köln"])[region]
    lines = ["Best. Nr.;Art.-Nr.;Region;Preis in €;Rabatt v.H.;Hat gekauft"]
    for row in range(rows):
        amounts = f"{price[row]:,.2f};{discount[row]}".translate(str.maketrans(",.", ".,"))
        lines.append(f"{row + 1};{items[row]};{regions[row]};{amounts};{'Yes' if bought[row] else 'No'}")
    path.write_bytes(("\r\n".join(lines) + "\r\n\r\n").encode("utf-8-sig"))
    return bought, truth
