"""CatBoost, from the text to its test predictions, with native categories and its defaults, until time is up."""

import json
import time
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
from catboost import CatBoostClassifier, Pool

from benchmarks.data import CATEGORICALS, CLICK_COLUMNS
from benchmarks.peers.protocol import arguments, auc


def read(*files: Path) -> Pool:
    texts = dict.fromkeys(CATEGORICALS, str)
    rows = pd.concat(pd.read_csv(file, sep="\t", names=CLICK_COLUMNS, dtype=texts) for file in files)
    rows = rows.fillna(dict.fromkeys(CATEGORICALS, "")).astype(dict.fromkeys(CATEGORICALS, "category"))
    return Pool(rows.drop(columns="label"), rows["label"], CATEGORICALS)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seconds", type=float, required=True)
    options, began = parser.parse_args(), time.monotonic()
    timer = SimpleNamespace(after_iteration=lambda _: time.monotonic() < began + options.seconds)
    model = CatBoostClassifier(learning_rate=options.learning_rate, verbose=False, allow_writing_files=False)
    train, valid = read(*sorted(options.data.glob("train/*.tsv"))), read(options.data / "valid.tsv")
    model.fit(train, eval_set=valid, early_stopping_rounds=100, callbacks=[timer])
    judged = read(options.data / f"{options.split}.tsv")
    figures = {"auc": auc(judged.get_label(), model.predict_proba(judged)[:, 1]), "trees": model.tree_count_}
    print(json.dumps(figures | {"seconds": time.monotonic() - began}))


if __name__ == "__main__":
    main()
