"""Lists the encodings under the names that job files and manifests use."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from sparkwide.encodings.bucketize import Bucketize
from sparkwide.encodings.exposure import Exposure
from sparkwide.encodings.hash import Hash
from sparkwide.encodings.ids import Ids
from sparkwide.encodings.numeric import Numeric
from sparkwide.encodings.onehot import OneHot
from sparkwide.encodings.spec import FeatureSpec
from sparkwide.encodings.split_hash import SplitHash
from sparkwide.encodings.target import TargetStatistics
from sparkwide.encodings.time import Time
from sparkwide.encodings.vector import Vector

ENCODINGS: dict[str, type[FeatureSpec]] = {
    "onehot": OneHot,
    "hash": Hash,
    "split_hash": SplitHash,
    "ids": Ids,
    "bucketize": Bucketize,
    "numeric": Numeric,
    "time": Time,
    "vector": Vector,
    "target": TargetStatistics,
    "exposure": Exposure,  # A label asks for this encoding, and [[features]] cannot.
}


def _of_its_encoding(stored: Any) -> Any:
    return ENCODINGS[stored["encoding"]].model_validate(stored) if isinstance(stored, dict) else stored


AnyFeature = Annotated[SerializeAsAny[FeatureSpec], BeforeValidator(_of_its_encoding)]
"""The type of a record's field that holds a feature of any encoding, and loads it as the right subclass."""
