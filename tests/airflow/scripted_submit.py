"""Stands in for spark-submit: records its arguments, and ends as the next step in plan.json for its stage says."""

import json
import sys
from pathlib import Path

arguments = sys.argv[1:]
stage = arguments[arguments.index("--name") + 1].rpartition("-")[2]
plan = json.loads(Path("plan.json").read_text())
step = plan["steps"][stage].pop(0) if plan["steps"].get(stage) else {}
plan["calls"][stage] = arguments
Path("plan.json").write_text(json.dumps(plan))
if "verdict" in step:
    Path(plan["workdir"], "verdict.json").write_text(json.dumps(step["verdict"]))
if "rows" in step:
    Path(plan["workdir"], "count.json").write_text(json.dumps({"input_rows": step["rows"]}))
sys.exit(step.get("status", 0))
