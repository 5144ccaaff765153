import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
import tomlkit
from pyarrow import fs

from sparkwide.spark.session import CLASS_ARCHIVE
from sparkwide.storage.location import Location, _connect
from tests import generated

ROOT = Path(__file__).parents[2]
BIN = Path(sys.executable).parent
FOR_A_SHORT_LIFE = (
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xmn256m -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.integration)


def environment(**changes):
    own = {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "PYSPARK_PYTHON": sys.executable,
        "SPARK_LOCAL_IP": "127.0.0.1",
        # A JVM with other jars than the archive's goes without it, and must not say so on its standard output.
        "JAVA_TOOL_OPTIONS": f"{FOR_A_SHORT_LIFE} -Xlog:disable -XX:SharedArchiveFile={CLASS_ARCHIVE}",
    }
    return os.environ | own | changes


def job_file(folder, rows=3001, **sections):
    """A small job: these tests are about processes, and every feature costs Spark seconds of planning."""
    path = generated.write(generated.clicks(rows), folder / "clicks.parquet")
    features = [{"columns": ["site", "item"], "buckets": 500}, {"columns": ["price"], "encoding": "numeric"}]
    (folder / "job.toml").write_text(tomlkit.dumps(generated.settings(folder, path, features=features, **sections)))
    return folder / "job.toml"


def succeed(*command, **options):
    finished = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=900, **{"env": environment()} | options
    )
    assert finished.returncode == 0, finished.stdout[-3000:] + finished.stderr[-3000:]
    return finished.stdout


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        return holder.getsockname()[1]


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def connects(source, target):
    with suppress(TimeoutError), socket.create_connection(target, timeout=1, source_address=(source, 0)):
        return True
    return False


def listened_on(*processes):
    """The addresses and ports on which these processes, or any under them, listen now."""
    found = set()
    for process in processes:
        with suppress(psutil.Error, OSError):
            for member in (process, *process.children(recursive=True)):
                # psutil looks only into this network namespace, and a process may have one of its own.
                own = {os.readlink(link) for link in Path(f"/proc/{member.pid}/fd").iterdir() if link.is_symlink()}
                for table, family in (("tcp", socket.AF_INET), ("tcp6", socket.AF_INET6)):
                    for row in map(str.split, Path(f"/proc/{member.pid}/net/{table}").read_text().splitlines()):
                        if row[3] == "0A" and f"socket:[{row[9]}]" in own:
                            ip, port = (bytes.fromhex(part) for part in row[1].split(":"))
                            ip = np.frombuffer(ip, np.uint32).byteswap().tobytes()
                            found.add((socket.inet_ntop(family, ip).removeprefix("::ffff:"), int.from_bytes(port)))
    return found


def ever_listened_on(*processes):
    """The addresses on which they listen at any time until they end."""
    found = set()
    wait_for(lambda: found.update(listened_on(*processes)) or all(x.poll() is not None for x in processes), 600)
    return {ip for ip, _ in found}


@pytest.fixture
def background(tmp_path):
    """Starts processes, each in a group of its own, and ends them and their descendants after the test."""
    started = []

    def start(*command, **options):
        with (tmp_path / f"output-{len(started)}.log").open("w") as output:
            process = psutil.Popen(
                list(map(str, command)),
                stdout=output,
                stderr=output,
                start_new_session=True,
                **{"env": environment()} | options,
            )
        process.output = Path(output.name)
        started.append(process)
        return process

    yield start
    for process in started:
        with suppress(psutil.NoSuchProcess):
            for member in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(signal.SIGKILL)


@pytest.fixture(scope="module")
def s3_server(tmp_path_factory):
    """Yields the variables that lead to it. A module's tests share it, since it takes ten seconds to get ready."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS is not on PATH; `make test-integration` installs it")
    folder = tmp_path_factory.mktemp("s3")
    ports = {
        f"{name}.port{kind}": free_port() for name in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "made-up",
        "AWS_SECRET_ACCESS_KEY": "made-up",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    flags = [f"-{name}={port}" for name, port in ports.items()]
    local = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=100",
        "-s3.port.iceberg=0",
    ]
    with (folder / "output.log").open("w") as output:
        command = ["weed", "server", "-s3", f"-dir={folder}", *local, *flags]
        server = subprocess.Popen(command, cwd=folder, env=os.environ | settings, stdout=output, stderr=output)
    try:
        wait_for(lambda: listening(ports["s3.port"]))
        yield settings
    finally:
        server.kill()
        server.wait()


@pytest.fixture
def bucket(s3_server, tmp_path, monkeypatch):
    for name, value in (s3_server | {"SPARKWIDE_CACHE": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    fs.S3FileSystem(
        endpoint_override=s3_server["AWS_ENDPOINT_URL"], region="us-east-1", allow_bucket_creation=True
    ).create_dir("models")
    yield Location.of(f"s3a://models/{tmp_path.name}/März 1")
    _connect.cache_clear()
