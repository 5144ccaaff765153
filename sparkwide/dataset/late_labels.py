"""Cuts late labels at the time up to which they are known, and says how mature each row is.

A row is first learned for what had come by then. While it has no positive, each later run learns only whether one has
come since. Those steps multiply to the likelihood of the row's whole story, so nothing is counted twice.
"""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sparkwide.dataset.key_columns import ARRIVAL, MOMENT, SINCE
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import Arrays
from sparkwide.tasks.delays import Delays

_NEGLIGIBLE = 1e-4


def fit_delays(samples: Iterable[tuple[list[tuple[float, float, float]], float]], until: float) -> Delays:
    """Fits the delays to some `Totals.positives`, each paired with the time up to which its labels are known."""
    found = [(*positive, known) for positives, known in samples for positive in positives if positive[1] <= known]
    moments, arrivals, weights, known = np.array(found).reshape(-1, 4).T
    return Delays.of(arrivals - moments, known - moments, weights, until)


def as_known(encoder: Encoder, rows: Arrays, until: float | None = None) -> dict[str, pa.Array]:
    """Returns the stored columns that late labels add or change. By default `until` is that of the newest rows.

    A row that has nothing new to teach gets the weight 0.
    """
    if (target := next((target for target in encoder.targets if target.time), None)) is None:
        return {}
    delays = target.delays or Delays(until=np.inf)
    until = delays.until if until is None else until
    moments, arrivals = (rows[name].to_numpy(zero_copy_only=False) for name in (MOMENT, ARRIVAL))
    since = rows[SINCE].to_numpy() if SINCE in rows else np.full(len(moments), np.nan)
    maturity, is_new, has_come = delays.maturity(moments, since, until), np.isnan(since), arrivals <= until
    teaches = is_new | (~(arrivals <= since) & (has_come | (maturity.due > _NEGLIGIBLE)))
    columns = {
        target.stored: has_come,
        **{
            t.stored_weight: rows[t.stored_weight].to_numpy() * (teaches if t.time else is_new) for t in encoder.targets
        },
        **dict(zip(target.stored_maturity, (np.maximum(maturity.due, _NEGLIGIBLE), maturity.outstanding), strict=True)),
    }
    return {name: pa.array(values.astype(np.float32)) for name, values in columns.items()}
