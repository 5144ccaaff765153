"""Encodes the exposure, which is how long or how much a row was at risk.

The exposure scales the prediction, and the network never sees it.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkwide.encodings.numeric import Numeric
from sparkwide.encodings.spec import LARGEST_NUMBER
from sparkwide.values.column import Column


class Exposure(Numeric):
    FEEDS_NETWORK = False

    def token(self, column: Column) -> pa.Array:
        values = column.numbers()
        is_valid = pc.and_(pc.greater(values, np.finfo(np.float32).tiny), pc.less(values, LARGEST_NUMBER))
        column.flag(pc.invert(is_valid).fill_null(True), "the exposure, which must be a finite number above zero")
        return values
