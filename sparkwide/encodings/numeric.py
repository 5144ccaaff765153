"""A number as itself."""

from typing import Self

import numpy as np
import pyarrow as pa

from sparkwide.encodings.spec import LARGEST_NUMBER, Arrays, FeatureSpec, Kind
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.storage.manifests import Record
from sparkwide.values.column import Column

_HEAVY_SKEW = 2.0
_UNSCALED_LIMIT = 1e6


class Scaling(Record):
    """x ↦ (f(x) − mean) / deviation, held within ±`limit`, where f is the signed logarithm or nothing."""

    log: bool = False
    mean: float = 0.0
    deviation: float = 1.0
    limit: float = 10.0
    flags_missing: bool = False


class Numerical(FeatureSpec):
    """What the encodings of numbers share."""

    READS_NUMBERS = True

    symbols: tuple[str, ...] = ()
    decimal: str | None = None

    def token(self, column: Column) -> pa.Array:
        return column.numbers(self.symbols, self.decimal)


class Numeric(Numerical):
    """Stored raw, with NaN where missing. The network scales it, so `scaling` can be fitted to the written rows."""

    FITTED = ("scaling",)

    transform: str = "auto"
    scaling: Scaling | None = None

    def encode(self, tokens: Arrays, vocabularies: Vocabularies) -> pa.Array:
        numbers = tokens[self.stored].to_numpy(zero_copy_only=False)
        return pa.array(numbers.clip(-LARGEST_NUMBER, LARGEST_NUMBER).astype(np.float32))

    def scaled_to(self, sample: np.ndarray) -> Self:
        return self if self.scaling else self.changed(scaling=_scaling(sample.astype(np.float64), self.transform))

    @property
    def kind(self) -> Kind:
        return "number"

    @property
    def size(self) -> int:
        return 0

    @property
    def inputs(self) -> int:
        return 1


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def _scaling(values: np.ndarray, transform: str) -> Scaling:
    flags_missing = bool(np.isnan(values).any())
    if transform == "none":
        return Scaling(limit=_UNSCALED_LIMIT, flags_missing=flags_missing)
    if not len(finite := values[np.abs(values) < np.float32(LARGEST_NUMBER)]):
        return Scaling(limit=0.0)  # nothing can be learned about it, so it must not move a prediction later
    # A few wild values must not flatten all the others.
    finite = np.clip(finite, *np.quantile(finite, [0.001, 0.999], method="nearest"))
    log = transform == "log" or (transform == "auto" and abs(_skew(finite)) > _HEAVY_SKEW)
    if log:
        finite = signed_log(finite)
    deviation = finite.std() if np.ptp(finite) > 0 else 1.0
    return Scaling(log=log, mean=finite.mean(), deviation=deviation, flags_missing=flags_missing)


def _skew(values: np.ndarray) -> float:
    deviation = values.std()
    return float((((values - values.mean()) / deviation) ** 3).mean()) if deviation else 0.0
