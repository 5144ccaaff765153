"""`make league`: `init` and `run`, with no edit but the split, beside CatBoost with its defaults."""
