"""What a user does in a notebook whose session the platform has started. It takes a folder, and prints JSON."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

from pyspark.sql import SparkSession

import sparkwide


def refuse_appending(event, arguments):
    if event == "open" and str(arguments[0]).startswith("/Volumes/") and arguments[2] & os.O_APPEND:
        raise OSError("A volume allows no appending.")


sys.addaudithook(refuse_appending)
folder, quiet = sys.argv[1], {"spark.ui.enabled": "false", "spark.sql.shuffle.partitions": "2"}
spark = SparkSession.builder.master("local[2]").config(map=quiet).getOrCreate()
spark.sql("CREATE DATABASE ads")
spark.read.parquet("clicks.parquet").write.saveAsTable("spark_catalog.ads.clicks")
tracking = {"mlflow": {"tracking_uri": f"sqlite:///{os.getcwd()}/runs.db"}} if find_spec("mlflow") else {}
job = sparkwide.Job.of(
    workdir=f"{folder}/work",
    input={"table": "spark_catalog.ads.clicks", "keys": ["id"]},
    derive={"cheap": "price < 5"},
    label={"column": "click"},
    features=[{"columns": ["site", "item", "cheap"]}, {"columns": ["price"], "encoding": "numeric"}],
    train={"epochs": 6, "workers": 2},
    promote={"to": f"{folder}/live"},
    score={"table": "spark_catalog.ads.predictions"},
    **tracking,
)
findings = sparkwide.doctor(job.model_copy(update={"train": job.train.model_copy(update={"workers": 1})}))
result = sparkwide.run(job, promote=True)
scored = (
    spark.table("ads.predictions").join(spark.table("ads.clicks"), "id").select("site", "item", "price", "prediction")
)
rows = [row.asDict() for row in scored.collect()]
export = ["export", f"{folder}/live", "--to", "onnx", "--output", f"{folder}/exported"]
subprocess.run([sys.executable, "-m", "sparkwide", *export], check=True)
found = {
    "platform": findings[0],
    "spark": spark.version,
    "auc": result.metrics["test"]["auc"],
    "scored": [row.pop("prediction") for row in rows],
    "predicted": sparkwide.load(f"{folder}/live").predict(rows).tolist(),
}
print(json.dumps(found))
