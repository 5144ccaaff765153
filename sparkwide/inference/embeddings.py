"""Looks up the learned embeddings of a feature's values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sparkwide.encodings.spec import FeatureSpec
from sparkwide.errors import DataError, JobError
from sparkwide.inference.predictor import Predictor
from sparkwide.inference.rows import array_of
from sparkwide.values.lists import lists_of


def embeddings_of(predictor: Predictor, feature: FeatureSpec, values: Sequence[Any] | None) -> pa.Table:
    layout, vocabularies = predictor.bundle.manifest.layout, predictor.vocabularies
    if (table := layout.table_of(feature.name)) is None:
        raise JobError(f"{feature.name!r} has no embeddings: it is a number, or only the wide part sees it.")
    if values is not None:
        encoder = predictor.encoder
        column = encoder.values_of(feature, array_of(list(values), feature.columns[0], encoder))
        single, shown = feature.changed(is_bag=False), column.values
        stored = single.encode({single.stored: single.token(column)}, vocabularies)
        if problems := column.checks.problems:
            raise DataError(f"Value {min(problems) + 1} {problems[min(problems)]}.")
        ids = (
            (stored.flatten() if single.is_list else stored)
            .to_numpy()
            .reshape(len(values), single.width if single.is_list else 1)
        )
    elif feature.is_hashed or predictor.encoder.is_private(feature):
        raise JobError(f"{feature.name!r} is hashed, and a hash keeps no values. Pass those that you want as `values`.")
    else:
        meanings = dict(sorted(feature.meanings(range(feature.size), vocabularies).items()))
        ids = np.array(list(meanings), np.int64)[:, None]
        shown = pa.array([x if isinstance(x, str) else f"[{x[0]:g}, {x[1]:g})" for x in meanings.values()], pa.string())
    vectors = predictor.tables[table.name][layout.spaces[table.space].offsets[feature.name] + ids].sum(axis=1)
    return pa.table({"value": shown, "vector": lists_of(np.full(len(ids), table.dim), pa.array(vectors.ravel()))})
