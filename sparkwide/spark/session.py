"""Starts Spark, or borrows a session and leaves it as it was."""

import os
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from sparkwide import host
from sparkwide.errors import JobError
from sparkwide.spark.interruption import cancel_jobs_on_ctrl_c

FOR_SMALL_DATA = "-XX:+UseSerialGC -Xmn256m -XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m"
_FOR_LARGE_DATA = "-XX:+UseParallelGC" + " -XX:+UseTransparentHugePages" * (sys.platform == "linux")
_DERBY_APPENDS = "-Dderby.infolog.append=true"
_SMALL_QUERIES = {"spark.sql.adaptive.enabled": "false", "spark.sql.codegen.wholeStage": "false"}
# Spark's UI listens on every interface whatever the driver's host is, and lets anyone read the settings and kill jobs.
_ON_LOOPBACK = {"spark.driver.host": "127.0.0.1", "spark.ui.enabled": "false"}
# Spark's workers gain when Arrow allocates from glibc too. A trainer, which has several threads, is slowed by that.
_WORKERS_ALLOCATOR = host.ALLOCATOR | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
CLASS_ARCHIVE = Path(sys.prefix, "spark-classes.jsa")
"""The class archive that `sparkwide precompile` writes. The JVM ignores one made for another Java or Spark."""


def submitted() -> bool:
    """Returns whether spark-submit started this process, and so has chosen the master."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def shipped_files() -> list[Path]:
    """Returns the local files that spark-submit was given with `--files`."""
    SparkContext._ensure_initialized()
    return [Path(unquote(urlsplit(uri).path)) for uri in (SparkConf().get("spark.files") or "").split(",") if uri]


def start(
    options: Mapping[str, str], log: Path, *, slots: int = 1, catalog: bool = False, small: bool = False
) -> SparkSession:
    """Starts a local session with at least `slots` task slots, unless something else chooses the master.

    spark-submit, SPARK_REMOTE or `options` may choose it. With `catalog`, tables outlast the session. With `small`
    data, the JVM does without a large heap and its optimizing compiler, and Spark without adaptive execution and
    whole-stage code generation. They would cost more than they saved.
    """
    if "spark.remote" in options or "SPARK_REMOTE" in os.environ:
        return _build(options)
    defaults = {"spark.ui.showConsoleProgress": "false", "spark.log.level": "ERROR"}
    if catalog:
        defaults["spark.sql.catalogImplementation"] = "hive"
    if submitted():
        SparkContext._ensure_initialized()
        chosen = dict(SparkConf().getAll())
        if (chosen | dict(options)).get("spark.master", "local").startswith("local"):
            defaults |= _ON_LOOPBACK
        return _build({key: value for key, value in defaults.items() if key not in chosen} | dict(options))

    _find_java()
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    cores = host.cores()
    defaults |= {"spark.app.name": "sparkwide", "spark.log.level": "WARN", "spark.ui.enabled": "false"}
    if options.get("spark.master", "local").startswith("local"):
        tuning = FOR_SMALL_DATA if small else _FOR_LARGE_DATA
        # A JVM that is given two garbage collectors does not start.
        if "GC" in os.environ.get("JAVA_TOOL_OPTIONS", ""):
            tuning = ""
        if CLASS_ARCHIVE.exists():
            tuning += f' "-XX:SharedArchiveFile={CLASS_ARCHIVE}"'
        if sys.platform == "linux" and os.environ["PYSPARK_PYTHON"] == sys.executable:  # Forking is less safe on macOS.
            defaults["spark.python.daemon.module"] = "sparkwide.daemon"
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        allocator = {f"spark.executorEnv.{key}": x for key, x in _WORKERS_ALLOCATOR.items() if key not in os.environ}
        defaults |= _SMALL_QUERIES if small else allocator
        defaults |= _ON_LOOPBACK
        defaults |= {
            "spark.master": f"local[{max(cores, slots)}]",
            "spark.driver.memory": f"{min(max(host.memory_bytes() // 4 >> 20, 1024), 16384)}m",
            "spark.driver.extraJavaOptions": f'{tuning} {_DERBY_APPENDS} "-Dderby.stream.error.file={log}.derby"',
            # Without this, Hive retries a catalog that is in use for 20 seconds.
            "spark.hadoop.hive.hmshandler.retry.attempts": "1",
            "spark.python.sql.dataFrameDebugging.enabled": "false",
            "spark.shuffle.compress": "false",  # A local shuffle crosses no network.
            "spark.sql.ui.explainMode": "simple",
            "spark.sql.shuffle.partitions": str(cores if small else 2 * cores),
        }
    with _output_to(log):  # The JVM and its Python workers inherit the log file, and keep writing to it.
        return _build(defaults | dict(options))


@contextmanager
def stopping(spark: SparkSession) -> Iterator[SparkSession]:
    """Stops the session after the block, without the second that PySpark waits for its server of accumulators."""
    try:
        yield spark
    finally:
        server = None if is_remote(spark) else vars(spark.sparkContext).pop("_accumulatorServer", None)
        spark.stop()
        if server:
            threading.Thread(target=server.shutdown, daemon=True).start()


def is_remote(spark: SparkSession) -> bool:
    """Returns whether this is a Spark Connect session, which has no local JVM, SparkContext, accumulators or plans."""
    return type(spark).__module__.startswith("pyspark.sql.connect.")


def master(spark: SparkSession) -> str:
    return spark.conf.get("spark.master", None) or "Spark Connect"


def is_local(spark: SparkSession) -> bool:
    """Returns whether tasks run on this machine, inside the driver's JVM."""
    return not is_remote(spark) and master(spark).partition("[")[0] == "local"


def is_elastic(spark: SparkSession) -> bool:
    """Returns whether executors come and go with the number of waiting tasks, which is dynamic allocation."""
    return not is_local(spark) and is_on(spark, "spark.dynamicAllocation.enabled")


def is_on(spark: SparkSession, key: str) -> bool:
    return str(spark.conf.get(key, "false")).lower() == "true"


def parallelism(spark: SparkSession) -> int:
    """Returns Spark's default number of tasks, which is usually its number of cores."""
    if is_remote(spark):
        return int(spark.range(1 << 16).selectExpr("spark_partition_id() + 1").groupBy().max().collect()[0][0])
    return spark.sparkContext.defaultParallelism


@contextmanager
def settings(spark: SparkSession, values: Mapping[str, str]) -> Iterator[None]:
    """Changes the session's settings for the length of a block."""
    before = {key: spark.conf.get(key, None) for key in values}
    try:
        for key, value in values.items():
            spark.conf.set(key, value)
        yield
    finally:
        for key, earlier in before.items():
            if earlier is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, earlier)


def _build(options: Mapping[str, str]) -> SparkSession:
    spark = SparkSession.builder.config(map=dict(options)).getOrCreate()
    if not is_remote(spark) and threading.current_thread() is threading.main_thread():
        cancel_jobs_on_ctrl_c(spark.sparkContext)
    return spark


def _find_java() -> None:
    fetched = Path(sys.prefix, "jdk", "lib", "jvm")  # This is where `make setup` installs Java.
    if fetched.is_dir():
        os.environ["JAVA_HOME"] = str(fetched)
    elif not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise JobError("Spark needs Java 17 or later, and none was found. Install it, or set JAVA_HOME.")


@contextmanager
def _output_to(log: Path) -> Iterator[None]:
    log.parent.mkdir(parents=True, exist_ok=True)
    sys.stdout.flush()
    sys.stderr.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    try:
        with log.open("ab") as file:
            for descriptor in saved:
                os.dup2(file.fileno(), descriptor)
        yield
    finally:
        for descriptor, copy in saved.items():
            os.dup2(copy, descriptor)
            os.close(copy)
