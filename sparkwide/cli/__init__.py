"""The command line: arguments and messages. Anything heavy is imported by the command that needs it."""

import sys

from sparkwide.cli.commands import app
from sparkwide.errors import SparkwideError

_CTRL_C = 130


def main(command: str | None = None) -> None:
    """The scripts in `jobs/` name their `command`, and take the rest from the arguments."""
    try:
        app([command, *sys.argv[1:]] if command else None, prog_name="sparkwide")
    except SystemExit as ending:
        if ending.code == _CTRL_C:
            print("sparkwide: Stopped. Finished stages are kept.", file=sys.stderr)
        raise
    except SparkwideError as error:
        print(f"sparkwide: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
    except OSError as error:  # a full disk, a folder that may not be written, a store that does not answer
        print(f"sparkwide: {error}", file=sys.stderr)
        sys.exit(1)
