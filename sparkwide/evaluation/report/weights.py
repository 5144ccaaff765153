"""Finds the strongest weights of a model's linear wide part."""

from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from sparkwide.encodings.numeric import Scaling
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.evaluation.report.hashed import Sample
from sparkwide.evaluation.report.names import bucket_name, id_names, subject, value_name
from sparkwide.models.bundle import Bundle, table_file
from sparkwide.models.layout import WIDE
from sparkwide.storage.arrays import pieces, read_named
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Record

_SHOWN = 12  # The report shows this many weights of each sign.
_LEAST_PER_FEATURE = 3


class Weight(Record):
    name: str
    value: float
    """The amount that this weight adds to the logit, or to the predicted value."""
    towards: str | None = None
    """The class whose logit it adds to, if the label is multiclass."""
    shared_with: int = 0
    """The number of other values of the sample that are in the same bucket."""


class Strongest(Record):
    positive: list[Weight]
    negative: list[Weight]


def strongest_weights(bundle: Bundle, layers: Location, samples: Mapping[str, Sample]) -> Strongest | None:
    """Returns the strongest positive and negative weights of the wide part. `bundle` must be local.

    The result is None if there is no wide part, or if further layers stand between it and the output.
    """
    layout = bundle.manifest.layout
    if len(layout.wide_units) != 1 or bundle.manifest.model.join == "learned":
        return None
    wide = _WidePart(bundle)
    weights = [*wide.of_tables(samples), *wide.of_numbers(layers)]
    weights.sort(key=lambda weight: -abs(weight.value))
    return Strongest(
        positive=[weight for weight in weights if weight.value > 0][:_SHOWN],
        negative=[weight for weight in weights if weight.value < 0][:_SHOWN],
    )


class _WidePart:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.encoder, self.layout = bundle, bundle.encoder, bundle.manifest.layout
        self.towers = bundle.manifest.model.towers
        self.table = next((table for table in self.layout.tables if table.name == WIDE), None)
        self.offsets = self.layout.spaces[self.table.space].offsets if self.table else {}
        # This limit keeps one feature with many rare values from crowding out all others.
        self.per_feature = max(_LEAST_PER_FEATURE, -(-_SHOWN // max(len(self.offsets), 1)))

    def of_tables(self, samples: Mapping[str, Sample]) -> Iterator[Weight]:
        if self.table is None:
            return
        table = np.load(table_file(self.bundle.root, self.table, "weights").path, mmap_mode="r")
        for name, offset in self.offsets.items():
            feature = self.encoder.by_name[name]
            rows = table[offset : offset + feature.size]
            if not feature.is_hashed:
                yield from self._of_ids(feature, rows)
                continue
            if name in samples:
                yield from self._of_buckets(feature, rows, samples[name])
            if not feature.is_list:
                yield from self._of_row(value_name(self.encoder, feature, None), rows[feature.missing_id])

    def of_numbers(self, layers: Location) -> Iterator[Weight]:
        if not self.layout.wide_numbers:
            return
        features = [feature for feature in self.encoder.dense if feature.name in self.layout.wide_numbers]
        numbers = [
            (f, place, scaling) for f in features for place, scaling in zip(f.places, f.each_scaling, strict=True)
        ]
        flagged = [feature for feature, _, scaling in numbers if scaling.flags_missing]
        slopes = [_slope_name(subject(feature) + place, scaling) for feature, place, scaling in numbers]
        names = {"numbers": slopes, "missing": [value_name(self.encoder, feature, None) for feature in flagged]}
        arrays = read_named(layers)
        for layer in ("numbers", "missing") if flagged else ("numbers",):
            rows = np.hstack([arrays[f"tower{tower}/wide/{layer}:0"] for tower in range(self.towers)])
            for name, row in zip(names[layer], rows, strict=True):
                yield from self._of_row(name, row)

    def _of_ids(self, feature: FeatureSpec, rows: np.ndarray) -> Iterator[Weight]:
        found = self._extremes(len(rows), lambda piece: rows[piece])
        names = id_names(self.bundle, feature, {id_ for id_, _, _ in found})
        return (Weight(name=names[id_], value=value, towards=towards) for id_, towards, value in found if id_ in names)

    def _of_buckets(self, feature: FeatureSpec, rows: np.ndarray, sample: Sample) -> Iterator[Weight]:
        for bucket, towards, value in self._extremes(len(sample.ids), lambda piece: rows[sample.ids[piece]].sum(1)):
            name = bucket_name(feature, sample.ids[bucket].tolist())
            yield Weight(name=name, value=value, towards=towards, shared_with=int(sample.sizes[bucket]) - 1)

    def _of_row(self, name: str, row: np.ndarray) -> Iterator[Weight]:
        found = self._extremes(1, lambda _: row[None])
        return (Weight(name=name, value=value, towards=towards) for _, towards, value in found)

    def _extremes(self, count: int, read: Callable[[slice], np.ndarray]) -> list[tuple[int, str | None, float]]:
        """Returns (row, class, effect) for the highest and lowest effects in `count` rows, which it reads in pieces."""
        target = self.encoder.target
        found: list[tuple[int, str | None, float]] = []
        for piece in pieces(count, self.towers * self.encoder.outputs):
            effects = self._effects(read(slice(piece.start, piece.stop))).ravel()
            for place in _both_ends(effects, self.per_feature):
                row, output = divmod(place, target.outputs)
                found.append((piece[row], target.classes[output] if target.classes else None, float(effects[place])))
            found = [found[place] for place in _both_ends(np.array([value for *_, value in found]), self.per_feature)]
        return found

    def _effects(self, rows: np.ndarray) -> np.ndarray:
        """Converts weights [rows, towers × outputs] into their effects on the first label, [rows, outputs].

        The effects are in logits or in the label's unit.
        """
        target = self.encoder.target
        return target.effects(rows.reshape(len(rows), self.towers, -1).mean(axis=1)[:, : target.outputs])


def _both_ends(values: np.ndarray, count: int) -> Iterable[int]:
    """Returns the indices of the `count` lowest and the `count` highest values."""
    if len(values) <= 2 * count:
        return range(len(values))
    order = np.argpartition(values, [count, -count])
    return [*order[:count].tolist(), *order[-count:].tolist()]


def _slope_name(name: str, scaling: Scaling) -> str:
    step = "unit" if scaling.deviation == 1 else "standard deviation"
    return f"{'log ' if scaling.log else ''}{name}, per {step}"
