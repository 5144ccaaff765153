"""Names the columns that files of keys hold beside the features and labels, and says which features stay keys."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from sparkwide.encodings.continuing import meaning_of
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import FeatureSpec, Need
from sparkwide.storage.fingerprints import fingerprint

PERIOD = "_sparkwide_period"
"""The number that decides a row's period or fold for target statistics."""
MOMENT, ARRIVAL = "_sparkwide_happened", "_sparkwide_arrived"
"""When a row happened, and when its late label became known."""
ROW_HASHES = ("_sparkwide_whole_row", "_sparkwide_read_part", "_sparkwide_row_key")
"""Three hashes by which a row may be recognized on another day: of all its columns, of those that the job reads, and
of its keys. None includes a label."""
LABEL_HASH = "_sparkwide_labels"
SINCE = "_sparkwide_since"
"""For a row that is learned again to correct its label, the time up to which its label was known. Otherwise NaN."""


@dataclass(frozen=True)
class KeyFormat:
    """Says how a job's rows are stored. Nothing in the files is fitted to them, so files written apart can be merged.

    A feature that needs nothing from the data is stored as the model takes it. Any other is stored as its key, which
    is a 64-bit hash or a number, and `IdMap` finishes it when it is read.
    """

    encoder: Encoder
    needs: dict[str, Need]
    """What each feature that is stored as keys needs from the data, by the feature's name."""
    is_recognizable: bool = False
    """Whether the rows carry `ROW_HASHES`, and the held-out ones are also stored for a later run to learn."""

    @classmethod
    def of(cls, encoder: Encoder, fresh: Encoder, *, is_recognizable: bool) -> Self:
        """`fresh` is the encoder as the job describes it, without what a warm start has carried over."""
        needs = {f.name: need for f in fresh.features if (need := fresh.by_name[f.owner].needs)}
        return cls(encoder, needs, is_recognizable)

    @cached_property
    def finished(self) -> list[FeatureSpec]:
        """The features that are stored as the model takes them."""
        return [f for f in self.encoder.features if f.name not in self.needs]

    @cached_property
    def keyed(self) -> tuple[str, ...]:
        """The names of the stored columns that `IdMap` has to finish."""
        features = (self.encoder.by_name[name].stored for name in self.needs)
        return *features, *(target.stored for target in self.encoder.targets if target.COUNTS_CLASSES)

    @cached_property
    def columns(self) -> dict[str, str]:
        """A fingerprint of what each feature's stored column means, by the column's name."""

        def meaning(feature: FeatureSpec) -> str:
            is_literal = [self.encoder.spelling_of(column).is_literal for column in feature.columns]
            hides_values = feature.has_vocabulary and self.encoder.is_private(self.encoder.by_name[feature.owner])
            return fingerprint(meaning_of(feature, self.encoder), feature.when_scoring, is_literal, hides_values)

        return {f.stored: meaning(f) for f in self.encoder.features}

    def needing(self, *needs: Need) -> list[FeatureSpec]:
        return [self.encoder.by_name[name] for name, need in self.needs.items() if need in needs]
