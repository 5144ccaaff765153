"""Computes the fingerprints that earlier versions gave a training, so that its checkpoints and model are found."""

from collections.abc import Callable, Iterable
from typing import Any

from sparkwide.storage.fingerprints import fingerprint


def training_fingerprints(
    data_version: int, settings: Iterable[tuple[Any, ...]], has_same_feature_keys: Callable[[], bool]
) -> set[str]:
    """Returns the fingerprint that version 1 gave each of these settings, or an empty set if none can apply.

    Version 1 counted the epochs as part of a training, and the features' model settings as part of the data.
    """
    return {fingerprint(*each) for each in settings} if data_version == 1 and has_same_feature_keys() else set()
