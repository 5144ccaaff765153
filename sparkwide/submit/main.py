"""spark-submit main.py STAGE JOB.toml [--set a.b=VALUE]... [--var name=text]...

Alone in its folder, because Python puts a script's folder first on the import path.
"""

from sparkwide.cli import main

if __name__ == "__main__":
    main()
