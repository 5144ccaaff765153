"""A new process's way to its first prediction, and then single rows, under whichever sparkwide is first on the path."""

import json
import statistics
import sys
import time
from pathlib import Path


def peak_bytes() -> int:
    """`getrusage` would count the memory of the process that started this one."""
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def main(bundle: str, rows_file: str) -> None:
    rows, began = json.loads(Path(rows_file).read_text()), time.perf_counter()
    import sparkwide

    model, each = sparkwide.load(bundle), []
    model.predict(rows[:1])
    first, peak = time.perf_counter() - began, peak_bytes()
    for row in rows:
        began = time.perf_counter()
        model.predict([row])
        each.append(time.perf_counter() - began)
    print(json.dumps({"seconds": first, "peak_bytes": peak, "rows_per_second": 1 / statistics.median(each)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
