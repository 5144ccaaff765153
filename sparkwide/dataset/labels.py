"""The label and the weight of a row."""

from collections.abc import Sequence

from sparkwide.config import Label
from sparkwide.dataset import values
from sparkwide.dataset.projection import Projection
from sparkwide.encodings.resolve import find_column
from sparkwide.encodings.spec import LARGEST_NUMBER
from sparkwide.spark import sql
from sparkwide.values.text import value_text

_LARGEST_LABEL = 1e18  # its square must still be a float32


def label_of(projection: Projection, columns: Sequence[str], label: Label) -> str:
    """1 or 0, a number, or a class's text."""
    column = find_column(label.column, columns, "label.column")
    if label.task == "regression":
        value = values.number(projection, column)
        projection.check(
            f"NOT coalesce(abs({value}) < {_LARGEST_LABEL}, false)",
            column,
            "the label, which must be a finite number",
        )
        return value
    # Repeated and not named, since a name would cost the whole row another `select`.
    text = f"trim({values.text(projection.value_of(column), projection.type_of(column), column)})"
    projection.check(f"coalesce({text}, '') = ''", column, "the label")
    if label.task == "multiclass":
        return projection.let(text)

    def among(texts: Sequence[str]) -> str:
        return f"lower({text}) IN ({sql.literals((value_text(x.strip()) or '').lower() for x in texts)})"

    if label.positive:
        yes, no = among(label.positive), among(label.negative) if label.negative else "true"
        rule = "the label, which must be one of label.positive and label.negative"
    else:
        number = f"try_cast({text} AS DOUBLE)"
        yes, no = f"{number} = 1 OR {among(['true'])}", f"{number} IN (0, -1) OR {among(['false'])}"
        rule = "the label, which must be 0/1, -1/+1 or true/false unless label.positive or label.task is set"
    value = projection.let(f"CASE WHEN {yes} THEN 1D WHEN {no} THEN 0D END")
    projection.check(f"{value} IS NULL", column, rule)
    return value


def weight_of(projection: Projection, columns: Sequence[str], label: Label) -> str:
    if not label.weight:
        return "1D"
    column = find_column(label.weight, columns, "label.weight")
    value = values.number(projection, column)
    sound = f"coalesce({value} BETWEEN 0 AND {LARGEST_NUMBER}, false)"
    projection.check(f"NOT {sound}", column, "the weight, which must be finite and not negative")
    return value
