"""Which values a hashed feature's ids stand for, as far as the encoded data's examples show."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkwide.dataset.encoded import EXAMPLES, Encoded
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.vocabulary import Vocabularies
from sparkwide.values.text import keys

_MOST_VALUES = 50_000  # only bags can have more


@dataclass(frozen=True)
class Sample:
    """A bucket is what a value hashes to: one id, or four with split_hash."""

    ids: np.ndarray
    """[buckets, ids]"""
    commonest: pa.Array
    """Each bucket's most frequent value."""
    sizes: np.ndarray
    """The number of distinct values in each bucket."""

    @property
    def collision_rate(self) -> float:
        return float(self.sizes[self.sizes > 1].sum() / self.sizes.sum())


def sample_of(encoded: Encoded, feature: FeatureSpec) -> Sample | None:
    """None for a feature that is not hashed, or has no value in the examples."""
    examples = encoded.root / EXAMPLES
    if not (feature.is_hashed and examples.exists()):
        return None
    texts = pq.read_table(examples.path, columns=[feature.stored], filesystem=examples.filesystem)[0].combine_chunks()
    values, counts = (texts.flatten() if feature.is_bag else texts).drop_null().value_counts().flatten()
    if not len(values):
        return None
    values = values.take(np.argsort(-counts.to_numpy(), kind="stable")[:_MOST_VALUES])
    ids, first, sizes = np.unique(_ids(feature, values), axis=0, return_index=True, return_counts=True)
    return Sample(ids, values.take(first), sizes)


def _ids(feature: FeatureSpec, values: pa.Array) -> np.ndarray:
    """[values, ids], from the encoding itself, to which each value is a row of its own."""
    single = feature.changed(is_bag=False)
    ids = single.encode({single.stored: keys(values)}, Vocabularies({}))
    return (ids.flatten() if single.is_list else ids).to_numpy().reshape(len(values), -1)
