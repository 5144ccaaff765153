import pytest

from sparkwide.config.source import Source
from sparkwide.sources import formats
from sparkwide.spark import session


@pytest.fixture
def read(spark):
    """Reads a path with the keys of Source, under the settings that the frames need."""

    def read(path, *, numeric=(), optional=(), **keys):
        paths = [str(item) for item in (path if isinstance(path, list) else [path])]
        source = Source(path=paths, **keys)
        return formats.read(spark, source, numeric=lambda column: column in numeric, optional=optional)

    with session.settings(spark, formats.SETTINGS):
        yield read


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write
