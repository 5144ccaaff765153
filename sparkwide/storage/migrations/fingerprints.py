"""The fingerprints by which earlier versions knew a training, so that its checkpoints and its model are still found."""

from collections.abc import Callable, Iterable
from typing import Any

from sparkwide.storage.fingerprints import fingerprint


def training_fingerprints(
    data_version: int, settings: Iterable[tuple[Any, ...]], has_same_feature_keys: Callable[[], bool]
) -> set[str]:
    """Version 1 counted the epochs as part of a training, and the features' keys for the model as part of the data."""
    return {fingerprint(*each) for each in settings} if data_version == 1 and has_same_feature_keys() else set()
