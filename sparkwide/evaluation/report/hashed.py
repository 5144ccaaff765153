"""Finds which of a hashed feature's ids are in use, and how many values share each, from a sample of the hashes."""

from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq

from sparkwide.dataset.encoded import HASHES, Encoded
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.vocabulary import Vocabularies

_MOST_VALUES = 50_000  # Only a bag can have more values than this in the sample.


@dataclass(frozen=True)
class Sample:
    """The buckets of a sample's values. A bucket is what a value hashes to: one id, or four with split_hash."""

    ids: np.ndarray
    """The ids of each bucket, in an array of shape [buckets, ids]."""
    sizes: np.ndarray
    """The number of distinct values in each bucket."""

    @property
    def collision_rate(self) -> float:
        return float(self.sizes[self.sizes > 1].sum() / self.sizes.sum())


def sample_of(encoded: Encoded, feature: FeatureSpec) -> Sample | None:
    """Returns the feature's sample, or None if the feature is not hashed or has no value in the sample."""
    folder = encoded.root / HASHES
    if not (feature.is_hashed and folder.exists()):
        return None
    tokens = pq.read_table(folder.path, columns=[feature.stored], filesystem=folder.filesystem)[0].combine_chunks()
    if not len(hashes := (tokens.flatten() if feature.is_bag else tokens).drop_null().unique()[:_MOST_VALUES]):
        return None
    single = feature.changed(is_bag=False)  # This encodes each item of a bag as a separate row.
    ids = single.encode({single.stored: hashes}, Vocabularies({}))
    ids = (ids.flatten() if single.is_list else ids).to_numpy().reshape(len(hashes), -1)
    return Sample(*np.unique(ids, axis=0, return_counts=True))
