"""Made-up data, and the two commands as a user calls them."""

import numpy as np
import pyarrow as pa
import typer
from typer.testing import CliRunner

from sparkwide.advise.proposal import propose
from sparkwide.advise.sample import Sample
from sparkwide.cli import advice
from sparkwide.config import Source

app = typer.Typer()
app.command()(advice.init)
app.command()(advice.check)


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def proposed(columns, label="y", *, dialect=None, source=None, **options):
    """As from a CSV file, in which everything is text."""
    table = pa.table({name: [None if x is None else str(x) for x in values] for name, values in columns.items()})
    sample = Sample(table, len(table), format="csv", dialect={"delimiter": ",", "header": True} | (dialect or {}))
    return propose(sample, Source(path=("data.csv",), **source or {}), label, **options)


def write_orders(clean, export, rows=6000):
    """The same orders twice: plainly, and as a German spreadsheet saves them."""
    random = np.random.default_rng(3)
    item, region = random.integers(0, 60, rows), random.integers(0, 3, rows)
    price, discount = random.lognormal(6, 1, rows).round(2), random.random(rows).round(3)
    # 007 and 07 are different items, with opposite effects.
    items = [f"{number // 2:0{3 + number % 2}d}" for number in item]
    logit = 1.2 * (item % 2 * 2 - 1) * np.cos(item // 2) + region - 1 - (np.log(price) - 6) + 3 * (discount - 0.5)
    bought = random.random(rows) < 1 / (1 + np.exp(-logit))
    regions = np.array(["Süd", "Nord", "Köln"])[region]
    plain, german = (
        ["order,item,region,price,discount,bought"],
        ["Best. Nr.;Art.-Nr.;Region;Preis in €;Rabatt v.H.;Hat gekauft"],
    )
    for row in range(rows):
        plain.append(f"{row + 1},i{items[row]},{regions[row]},{price[row]:.2f},{discount[row]},{bought[row]:d}")
        amounts = f"{price[row]:,.2f};{discount[row]}".translate(str.maketrans(",.", ".,"))
        german.append(f"{row + 1};{items[row]};{regions[row]};{amounts};{'Yes' if bought[row] else 'No'}")
    clean.write_text("\n".join(plain) + "\n", "utf-8")
    export.write_bytes(("\r\n".join(german) + "\r\n\r\n").encode("utf-8-sig"))
