"""Says where each id of a continued feature finds its weights in the earlier model's tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sparkwide.encodings.bucketize import Bucketize
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.vocabulary import FIRST_KNOWN_ID, UNKNOWN_ID, Vocabularies

NEW = -1


@dataclass(frozen=True)
class Origins:
    """Maps a feature's ids to those of the `earlier` feature. It takes them in pieces, since there may be billions."""

    feature: FeatureSpec
    earlier: FeatureSpec
    vocabularies: Vocabularies
    earlier_vocabularies: Vocabularies

    def of(self, ids: np.ndarray) -> np.ndarray:
        """Returns, for each id, the earlier id that stood for its values, or NEW if none did."""
        if self._listed is not None:
            return self._listed[ids]
        known = self.earlier.buckets
        found = ids % known if self.feature.is_hashed else np.where(ids < known, ids, NEW)
        return np.where(ids == self.feature.missing_id, self.earlier.missing_id, found)

    def are_split(self, ids: np.ndarray) -> np.ndarray:
        """Returns, for each id, whether it shares its origin with another id."""
        if isinstance(self.feature, Bucketize):
            return np.bincount(self.of(np.arange(self.feature.size)))[self.of(ids)] > 1
        has_grown = self.feature.is_hashed and self.feature.buckets > self.earlier.buckets
        return (ids != self.feature.missing_id) & has_grown

    @cached_property
    def _listed(self) -> np.ndarray | None:
        """The origins of all ids, for the encodings in which no formula gives them."""
        feature, earlier = self.feature, self.earlier
        if isinstance(feature, Bucketize) and isinstance(earlier, Bucketize):
            return np.append(feature.buckets_in(earlier), earlier.missing_id)
        if not feature.has_vocabulary:
            return None
        # Values are matched by key, since an id may have passed from an evicted value to a new one.
        keys, ids = self.vocabularies.entries(feature.owner)
        found, listed = self.earlier_vocabularies.look_up(earlier.owner, keys), np.full(feature.size, NEW)
        listed[ids[:-1]] = np.where(found == UNKNOWN_ID, NEW, found)
        listed[:FIRST_KNOWN_ID] = range(FIRST_KNOWN_ID)
        return listed
