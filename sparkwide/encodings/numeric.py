"""Encodes a number as a dense input, and fits the scaling that the network applies to it."""

from abc import abstractmethod
from typing import Self

import numpy as np
import pyarrow as pa

from sparkwide.encodings.graph import FLOAT, Graph
from sparkwide.encodings.spec import LARGEST_NUMBER, Arrays, FeatureSpec, Kind
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.storage.manifests import Record
from sparkwide.values.column import Column

BINS = 32
_HEAVY_SKEW = 2.0
_UNSCALED_LIMIT = 1e6
_LEAST_DEVIATION = 1e-30  # The network divides by the deviation in float32, so it must not underflow.


class Scaling(Record):
    """Standardizes a number as x ↦ (f(x) − mean) / deviation, where f is the signed logarithm or the identity.

    The network also clips the result to ±`limit`.
    """

    log: bool = False
    mean: float = 0.0
    deviation: float = 1.0
    limit: float = 10.0
    flags_missing: bool = False
    quantiles: tuple[float, ...] = ()
    """The distinct quantiles of the scaled values."""

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return ((signed_log(values) if self.log else values) - self.mean) / self.deviation

    @property
    def centre(self) -> float:
        """The value that is scaled to 0."""
        return float(np.sign(self.mean) * np.expm1(abs(self.mean))) if self.log else self.mean


class Numerical(FeatureSpec):
    """The base of the encodings that read one number from each value."""

    TOKEN, READS_NUMBERS = "number", True

    symbols: tuple[str, ...] = ()
    decimal: str | None = None

    def token(self, column: Column) -> pa.Array:
        return column.numbers(self.symbols, self.decimal)


class Dense(FeatureSpec):
    """The base of the encodings that store unscaled numbers, with NaN for a missing value.

    The network does the scaling, so `scalings` can be fitted after the rows are written.
    """

    scalings: tuple[Scaling, ...] = ()
    """One scaling for each of the feature's `width` numbers."""

    def scaled_to(self, sample: np.ndarray) -> Self:
        """Returns the feature with scalings fitted to `sample`, which is [rows, width], unless it has them already."""
        return self if self.scalings else self.changed(scalings=self.fit_scalings(sample.astype(np.float64)))

    def portable(self, graph: Graph, token: str, vocabularies: Vocabularies) -> str:
        return graph("Reshape", graph("Cast", token, to=FLOAT), [-1, self.width])

    @abstractmethod
    def fit_scalings(self, sample: np.ndarray) -> list[Scaling]: ...

    @property
    def each_scaling(self) -> tuple[Scaling, ...]:
        return self.scalings or (Scaling(),) * self.width

    @property
    def places(self) -> list[str]:
        """The suffix that a report adds to the feature's name for each of its numbers."""
        return [""]

    @property
    def size(self) -> int:
        return 0

    @property
    def inputs(self) -> int:
        return self.width


class Numeric(Numerical, Dense):
    """Passes a number to the network, standardized and perhaps after a signed logarithm.

    Example:
        [[features]]
        columns = ["price"]
        encoding = "numeric"
        transform = "log"

    The default transform, "auto", takes the logarithm only if the training values have a heavy tail.
    """

    FITTED = ("scalings",)

    transform: str = "auto"

    def encode(self, tokens: Arrays, vocabularies: Vocabularies) -> pa.Array:
        return as_stored(tokens[self.stored].to_numpy(zero_copy_only=False))

    def fit_scalings(self, sample: np.ndarray) -> list[Scaling]:
        return [with_quantiles(fit_scaling(sample[:, 0], self.transform), sample[:, 0])]

    @property
    def kind(self) -> Kind:
        return "number"


def as_stored(numbers: np.ndarray) -> pa.Array:
    return pa.array(numbers.clip(-LARGEST_NUMBER, LARGEST_NUMBER).astype(np.float32).ravel())


def with_quantiles(scaling: Scaling, values: np.ndarray) -> Scaling:
    scaled = scaling(values[~np.isnan(values)]).clip(-scaling.limit, scaling.limit).astype(np.float32)
    ends = np.quantile(scaled, np.linspace(0, 1, BINS + 1), method="nearest") if len(scaled) else scaled
    return scaling.changed(quantiles=np.unique(ends).tolist())


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def fit_scaling(values: np.ndarray, transform: str) -> Scaling:
    flags_missing = bool(np.isnan(values).any())
    if transform == "none":
        return Scaling(limit=_UNSCALED_LIMIT, flags_missing=flags_missing)
    if not len(finite := values[np.abs(values) < np.float32(LARGEST_NUMBER)]):
        # Nothing can be learned without finite values, so the number must not move a prediction later.
        return Scaling(limit=0.0)
    # A few outliers must not inflate the deviation, which would flatten all the other values.
    finite = np.clip(finite, *np.quantile(finite, [0.001, 0.999], method="nearest"))
    log = transform == "log" or (transform == "auto" and is_heavy_tailed(finite))
    if log:
        finite = signed_log(finite)
    deviation = max(finite.std(), _LEAST_DEVIATION) if np.ptp(finite) > 0 else 1.0
    return Scaling(log=log, mean=finite.mean(), deviation=deviation, flags_missing=flags_missing)


def is_heavy_tailed(values: np.ndarray) -> bool:
    deviation = values.std()
    return bool(deviation and abs((((values - values.mean()) / deviation) ** 3).mean()) > _HEAVY_SKEW)
