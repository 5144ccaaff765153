"""What one pass over the prepared rows finds out: counts, the label's level, widths of bags, ranges of ids."""

from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkwide.dataset.arrange import DROPPED
from sparkwide.dataset.batch import LABEL, WEIGHT
from sparkwide.dataset.encoded import REJECTED, SPLITS
from sparkwide.dataset.reading import CARRIED_OVER, cut_flag
from sparkwide.dataset.split import SPLIT
from sparkwide.encodings.encoder import Encoder

Measures = dict[str, Any]

IN_TRAIN = f"{SPLIT} = 'train'"
KEPT = f"{SPLIT} IN ('train', 'valid', 'test')"


def measures(encoder: Encoder) -> list[Column]:
    def over(rows: str, function: str, value: str) -> str:
        return f"{function}(if({rows}, {value}, NULL))"

    found = {"read": "count(1)", "carried_over": over(CARRIED_OVER, "count", "1")}
    found |= {split: over(f"{SPLIT} = '{split}'", "count", "1") for split in (*SPLITS, DROPPED, REJECTED)}
    found["weight"] = over(IN_TRAIN, "sum", WEIGHT)
    if encoder.target.task != "multiclass":
        found["label"] = over(IN_TRAIN, "sum", f"{LABEL} * {WEIGHT}")
        found["deviation"] = over(IN_TRAIN, "stddev_pop", LABEL)
    # Widths and ranges are shapes that every split must fit, and teach the model nothing.
    for feature in encoder.features:
        token = feature.stored
        if feature.is_bag:
            found[f"{token}_width"] = over(KEPT, "max", f"size({token})")
        if feature.settings.max_length:
            found[cut_flag(token)] = over(f"{KEPT} AND {cut_flag(token)}", "count", "1")
        for end in ("min", "max") if feature.encoding == "ids" else ():
            found[f"{token}_{end}"] = over(KEPT, end, f"array_{end}({token})" if feature.is_bag else token)
    return [F.expr(f"{expression} AS {name}") for name, expression in found.items()]
