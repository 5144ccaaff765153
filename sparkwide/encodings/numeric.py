"""Encodes a number as a dense input, and fits the scaling that the network applies to it."""

from abc import abstractmethod
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from sparkwide.encodings.edges import still_fit
from sparkwide.encodings.graph import FLOAT, Graph
from sparkwide.encodings.spec import LARGEST_NUMBER, Arrays, FeatureSpec, Kind
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.storage.manifests import Record
from sparkwide.values.column import Column

BINS = 32
_HEAVY_SKEW = 2.0
_UNSCALED_LIMIT = 1e6
_LEAST_DEVIATION = 1e-30  # The network divides by the deviation in float32, so it must not underflow.
# A scaling still fits numbers to which it gives a mean and a deviation within these bounds.
_LARGEST_SHIFT, _NARROWEST, _WIDEST = 2.0, 0.1, 3.0


class Conversion(NamedTuple):
    """Turns a number's scaled value z into slope·z + shift, which is the value that an earlier scaling gave it."""

    slope: float
    shift: float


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

    def conversion_to(self, earlier: Self) -> Conversion | None:
        """Returns the conversion to an earlier scaling, or None if that one would clip many of these numbers.

        What a model learned under such a scaling says nothing about them.
        """
        slope, shift = self.deviation / earlier.deviation, (self.mean - earlier.mean) / earlier.deviation
        is_within_reach = self.log == earlier.log and abs(shift) + 2 * slope <= earlier.limit
        return Conversion(slope, shift) if is_within_reach else None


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
        """Returns the feature with scalings that fit `sample`, which is [rows, width].

        Any scalings that it has from an earlier model change only as far as they no longer fit.
        """
        sample = sample.astype(np.float64)
        scalings = self.fit_scalings(sample)
        if self.scalings:
            scalings = list(map(_followed, self.scalings, scalings, sample.T))
        return self.changed(scalings=scalings)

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


def _followed(earlier: Scaling, today: Scaling, values: np.ndarray) -> Scaling:
    """Returns the scaling for a warm start, given the `earlier` model's and the one that fits today's `values`."""
    scaling = _rescaled(earlier, today, values).changed(flags_missing=earlier.flags_missing or today.flags_missing)
    if not (conversion := scaling.conversion_to(earlier)):
        return scaling
    kept = ((np.array(earlier.quantiles) - conversion.shift) / conversion.slope).tolist()
    fitted = with_quantiles(scaling, values).quantiles if today.quantiles else ()
    # The quantiles were taken from values in float32, so ties with them show only in that precision.
    if still_fit(kept[1:], fitted[1:], scaling(values).clip(-scaling.limit, scaling.limit).astype(np.float32)):
        return scaling.changed(quantiles=kept)
    # The earlier ends stay, so that a piecewise-linear embedding keeps its values beyond today's range.
    return scaling.changed(quantiles=sorted({*fitted, *kept[:1], *kept[-1:]}))


def _rescaled(earlier: Scaling, today: Scaling, values: np.ndarray) -> Scaling:
    if not earlier.limit:
        return today
    finite = _without_outliers(values)
    if earlier.limit == _UNSCALED_LIMIT or not (len(finite) and np.ptp(finite)):
        return earlier  # A day on which a column is empty or constant must not undo what was learned.
    alike = fit_scaling(values, "log" if earlier.log else "standard")
    if (conversion := alike.conversion_to(earlier)) is None:
        return today
    return earlier if abs(conversion.shift) <= _LARGEST_SHIFT and _NARROWEST <= conversion.slope <= _WIDEST else alike


def signed_log(values: np.ndarray) -> np.ndarray:
    return np.sign(values) * np.log1p(np.abs(values))


def fit_scaling(values: np.ndarray, transform: str) -> Scaling:
    flags_missing = bool(np.isnan(values).any())
    if transform == "none":
        return Scaling(limit=_UNSCALED_LIMIT, flags_missing=flags_missing)
    if not len(finite := _without_outliers(values)):
        # Nothing can be learned without finite values, so the number must not move a prediction later.
        return Scaling(limit=0.0)
    log = transform == "log" or (transform == "auto" and is_heavy_tailed(finite))
    if log:
        finite = signed_log(finite)
    deviation = max(finite.std(), _LEAST_DEVIATION) if np.ptp(finite) > 0 else 1.0
    return Scaling(log=log, mean=finite.mean(), deviation=deviation, flags_missing=flags_missing)


def _without_outliers(values: np.ndarray) -> np.ndarray:
    """Returns the finite values, clipped so that a few outliers cannot inflate the deviation and flatten the rest."""
    finite = values[np.abs(values) < np.float32(LARGEST_NUMBER)]
    return np.clip(finite, *np.quantile(finite, [0.001, 0.999], method="nearest")) if len(finite) else finite


def is_heavy_tailed(values: np.ndarray) -> bool:
    deviation = values.std()
    return bool(deviation and abs((((values - values.mean()) / deviation) ** 3).mean()) > _HEAVY_SKEW)
