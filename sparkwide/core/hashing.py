"""Hashes texts where they lie in Arrow's buffers."""

import numpy as np
import pyarrow as pa

from sparkwide.core.library import call


def xxh64(texts: pa.Array, seed: int = 0) -> np.ndarray:
    """Returns the XXH64 of the bytes of each string or binary value, as int64. That of a null means nothing."""
    hashes = np.empty(len(texts), np.int64)
    if len(texts):
        _, offsets, content = texts.view(pa.binary()).buffers()
        starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
        call("hash_texts", starts, np.frombuffer(content or b"", np.uint8), len(texts), seed, hashes)
    return hashes
