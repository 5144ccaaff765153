from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from sparkwide import DataError
from sparkwide.storage.location import Location
from sparkwide.storage.manifests import Manifest
from sparkwide.storage.ownership import INVENTORY
from sparkwide.storage.publishing import publishing


@pytest.fixture
def target(tmp_path):
    folder = Location.of(tmp_path / "März [1] 100%" / "output")
    with publishing(folder) as draft:
        (draft / "old").write_bytes(b"old")
    return folder


def names(folder):
    return [child.name for child in folder.children() if child.name != INVENTORY]


def test_output_is_replaced_whole(target):
    with publishing(target) as draft:
        (draft / "new").write_bytes(b"new")
        assert names(target) == ["old"]
    assert (names(target), names(target.parent)) == (["new"], ["output"])


def test_a_failure_leaves_the_earlier_output(target):
    def fail():
        with publishing(target) as draft:
            (draft / "new").write_bytes(b"half")
            raise OSError("No space left on device")

    with pytest.raises(OSError, match="No space"):
        fail()
    assert (names(target), names(target.parent)) == (["old"], ["output"])


def test_of_two_runs_at_once_one_wins_whole(tmp_path, monkeypatch):
    """The second comes just as the first has found the place empty, and is about to move in."""
    target, move, second = Location.of(tmp_path / "output"), Location.move_to, []

    def publish(name):
        with publishing(target) as draft:
            (draft / name).write_bytes(b"")

    def move_late(source, destination):
        if destination == target and not second:
            second.append(thread.submit(publish, "second"))
            wait(second, timeout=1)
        move(source, destination)

    monkeypatch.setattr(Location, "move_to", move_late)
    with ThreadPoolExecutor(1) as thread:
        publish("first")
        second[0].result()
    assert (names(target), names(target.parent)) == (["second"], ["output"])


def test_a_failed_write_leaves_the_earlier_file(target):
    with pytest.raises(TypeError):
        (target / "old").write_bytes("not bytes")
    assert (names(target), (target / "old").read_bytes()) == (["old"], b"old")


def test_hdfs_without_a_host_is_not_a_local_path():
    assert Location.of("hdfs:/work") == Location.of("hdfs:///work") == Location("hdfs:///work")


def test_a_newer_format_is_refused(target):
    (target / "manifest.json").write_json({"format_version": 2})
    with pytest.raises(DataError, match=r"format version 2.*Upgrade sparkwide"):
        Manifest.find(target)


def test_a_file_uri_is_its_path(tmp_path):
    assert Location.of((tmp_path / "a b").as_uri()) == Location.of(tmp_path / "a b")
