"""Runs stages for the benchmark in one warm session, under whichever sparkwide is first on the path.

Each line of input is a JSON request, and each line of output the seconds that it took.
"""

import json
import sys
import time
from pathlib import Path

from sparkwide import Job
from sparkwide.spark import session

try:
    from sparkwide.dataset.stage import encode
except ImportError:  # where the first release has it
    from sparkwide.encode.stage import encode


def main(log: str) -> None:
    spark = session.start({}, Path(log))
    for request in map(json.loads, sys.stdin):
        for view, path in request["views"].items():
            spark.read.parquet(path).createOrReplaceTempView(view)
        began = time.perf_counter()
        encode(spark, Job.of(**request["settings"]), force=True)
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
