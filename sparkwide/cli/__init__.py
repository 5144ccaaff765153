"""Holds the command line's arguments and messages. Each command imports the heavy modules that it needs itself."""

import sys

from sparkwide.errors import SparkwideError
from sparkwide.platforms import how_to_install

_CTRL_C = 130


def main(command: str | None = None) -> None:
    """Runs the command line. The scripts in `jobs/` pass their `command`, and the rest comes from `sys.argv`."""
    try:
        from sparkwide.cli.commands import app

        app([command, *sys.argv[1:]] if command else None, prog_name="sparkwide")
    except SystemExit as ending:
        if ending.code == _CTRL_C:
            print("sparkwide: Stopped. Finished stages are kept.", file=sys.stderr)
        raise
    except SparkwideError as error:
        print(f"sparkwide: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except ModuleNotFoundError as error:
        print(f"sparkwide: {how_to_install(error.name or '')}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:  # The disk may be full, a folder read-only, or a store unreachable.
        print(f"sparkwide: {error}", file=sys.stderr)
        sys.exit(1)
