"""Writes the job of `sparkwide init --task retrieval`, from samples of the event log and of its item table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sparkwide.advice import dialect
from sparkwide.advice.clocks import clocks_of
from sparkwide.advice.job_text import comment, keys_as_lines, origin_first
from sparkwide.advice.sample import Sample, shown
from sparkwide.advice.uses import Encoding, attribute_use
from sparkwide.config import History, Source
from sparkwide.encodings.resolve import find_column
from sparkwide.errors import DataError


@dataclass(frozen=True)
class RetrievalProposal:
    rows: int
    input: dict[str, Any]
    history: dict[str, Any]
    split: dict[str, Any]
    join: dict[str, Any] | None
    attributes: dict[str, Encoding]
    """The encoding of each column that describes an item."""
    left_out: dict[str, str]

    def text(self, workdir: str) -> str:
        sections = [
            [comment("Written by `sparkwide init`. Edit it freely."), *keys_as_lines(workdir=workdir)],
            ["[input]", *keys_as_lines(**origin_first(self.input))],
            ["[history]", *keys_as_lines(**self.history)],
            ["[label]", comment("Every event counts as a positive."), *keys_as_lines(task="retrieval")],
            ["[split]", *keys_as_lines(**self.split)] if self.split else [],
            ["[[join]]", *keys_as_lines(**origin_first(self.join))] if self.join else [],
            *self._feature_blocks(),
            [comment(f"{shown(name)} is not used: {reason}.") for name, reason in self.left_out.items()],
            ["[score]", comment("Each user's best items go to WORKDIR/predictions, or to a `table`."), "top = 10"],
        ]
        return "\n\n".join("\n".join(lines) for lines in sections if lines) + "\n"

    def _feature_blocks(self) -> Iterator[list[str]]:
        for encoding in {repr(x): x for x in self.attributes.values()}.values():
            names = [name for name, own in self.attributes.items() if own == encoding]
            yield ["[[features]]", comment("These describe an item."), *keys_as_lines(columns=names, **encoding)]


def propose_retrieval(
    events: Sample, source: Source, named: History, items: tuple[Sample, Source] | None
) -> RetrievalProposal:
    """`events` should hold all the rows of some users."""
    names = events.table.column_names
    history: dict[str, Any] = {
        key: find_column(getattr(named, key), names, f"--{key}") for key in ("user", "item", "time")
    }
    if len(set(history.values())) < 3:
        raise DataError("--user, --item and --time must name three different columns.")
    split, item = _split(events, history), history["item"]
    attributes, left_out, join = dict[str, Encoding](), dict[str, str](), None
    if items:
        join = _settings(*items) | {"on": [find_column(item, items[0].table.column_names, "--items")]}
        _refuse_repeats(items[0], join["on"][0])
    described = [(items[0], x) for x in items[0].table.column_names if x not in join["on"]] if items and join else []
    for name in (name for name in names if name not in history.values()):
        pairs = [] if events.column(name).is_nested else events.table.group_by([item, name]).aggregate([])
        if len(pairs) == len(events.table[item].unique()) < len(events.table) / 2:
            described.append((events, name))
        else:
            left_out[name] = "it is not the same for each item. If a request can give it, add it to [[features]]"
    for sample, name in described:
        use = attribute_use(sample, sample.column(name))
        if sample is not events and name.lower() in map(str.lower, names):
            left_out[name] = "both the log and the item table have it"
        elif use.encodings and name not in left_out:
            attributes[name] = use.encodings[0]
            history |= {"attributes": [*history.get("attributes", ()), name]} if sample is events else {}
        else:
            left_out.setdefault(name, use.reason)
    return RetrievalProposal(events.rows, _settings(events, source), history, split, join, attributes, left_out)


def _settings(sample: Sample, source: Source) -> dict[str, Any]:
    _, decimal = dialect.with_decimal_points(sample, source)
    return dialect.lasting_keys(sample, decimal) | source.model_dump(mode="json", exclude_defaults=True)


def _split(events: Sample, history: dict[str, Any]) -> dict[str, Any]:
    """Returns the keys that say how to read the times, or refuses a column that cannot order the events."""
    column = events.column(history["time"])
    clocks = [] if column.is_nested else clocks_of(column)
    if len(clocks) > 1:
        raise DataError(f"--time: {column.examples(1)} may have the day or the month first. Write it as 2024-05-31.")
    if column.is_nested or not (clocks or column.numbers is not None) or column.is_constant:
        raise DataError(
            f"--time: {shown(column.name)} cannot put the events in order. Name a column of times or numbers."
        )
    if len(events.column(history["item"]).counts) < 2:
        raise DataError(f"--item: every event has the same {shown(history['item'])}, so there is nothing to choose.")
    if len((users := events.column(history["user"])).counts) == users.present:
        raise DataError(
            f"--user: each {shown(users.name)} has one event only, so nothing shows what a user takes next."
        )
    return {key: value for clock in clocks for key, value in clock.settings.items() if key == "time_format"}


def _refuse_repeats(items: Sample, key: str) -> None:
    value, count = next(iter(items.column(key).counts.items()), ("", 0))
    if count > 1:
        raise DataError(f"--items: the table has several rows with {key} = {shown(value)}. Keep one of them.")
