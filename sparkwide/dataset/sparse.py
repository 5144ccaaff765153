"""Converts stored rows to a SciPy sparse matrix."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sparkwide.dataset.batch import Block
from sparkwide.encodings.encoder import Encoder
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import JobError

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


def matrix_order(encoder: Encoder) -> list[FeatureSpec]:
    """Returns the features in the order of a matrix or a LibSVM line: first those with ids, then the numbers."""
    return sorted(encoder.features, key=lambda feature: not feature.has_ids)


def to_csr(encoder: Encoder, block: Block, features: Sequence[FeatureSpec]) -> "csr_matrix":
    try:
        from scipy import sparse
    except ImportError:
        raise JobError("A CSR matrix needs SciPy. Install sparkwide with the extra `scipy`.") from None

    def columns_of(feature: FeatureSpec) -> "csr_matrix":
        rows = np.arange(len(block))
        if not feature.has_ids:
            return sparse.csr_matrix(np.nan_to_num(block.rows.dense(encoder, feature)))
        if feature.is_list:
            bag, weights = block.rows.bags[feature.stored], block.rows.values.get(feature.stored)
            rows, ids = np.repeat(rows, bag.lengths), bag.items
            values = weights.items if weights else np.ones(len(ids), np.float32)
        else:
            ids, values = block.rows.ids[:, encoder.scalars.index(feature)], np.ones(len(rows), np.float32)
        kept = (ids >= 0) & (ids < feature.inputs) & (values != 0)
        return sparse.csr_matrix((values[kept], (rows[kept], ids[kept])), (len(block), feature.inputs))

    return sparse.hstack([columns_of(feature) for feature in features], format="csr")
