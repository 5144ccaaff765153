import sys

import pytest

from sparkwide import cli


@pytest.fixture
def command(monkeypatch, capsys):
    """The exit status, and what was said."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["sparkwide", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code, "".join(capsys.readouterr())

    return call
