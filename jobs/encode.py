"""spark-submit jobs/encode.py JOB.toml [--set a.b=VALUE]... [--var name=text]..."""

from sparkwide.cli import main

if __name__ == "__main__":
    main("encode")
