"""Wraps PySpark's daemon, the process from which local Spark forks its Python workers.

It imports the heavy modules once, so that no worker has to. It also freezes their objects, so that the garbage
collector does not scan them again after every task.
"""

import gc
import os
import runpy
import sys
from pathlib import Path

from sparkwide import host

_SLOW_ARCHIVES = ("*-packages/pyspark/python/lib/pyspark.zip", "spark-core_*.jar")


def main() -> None:
    # The installed PySpark has cached bytecode, whereas each process would compile its zipped copy again.
    # Spark's own jar holds no Python, and each worker would read its long index again.
    for entry in [x for x in sys.path if any(map(Path(x).match, _SLOW_ARCHIVES))]:
        sys.path.remove(entry)
        sys.path_importer_cache.pop(entry, None)
    with host.importing():
        import numpy.random
        import pandas  # noqa: F401 (pyarrow imports it on first use)

        from sparkwide.dataset import vocabularies, writing  # noqa: F401
        from sparkwide.evaluation import metrics, predictions  # noqa: F401
    gc.freeze()
    os.register_at_fork(after_in_child=numpy.random.seed)  # Otherwise all workers would draw the same numbers.
    runpy.run_module("pyspark.daemon", run_name="__main__")


if __name__ == "__main__":
    main()
