"""Results as Markdown tables and as a chart."""

from collections.abc import Iterable, Sequence
from html import escape

from benchmarks.results import Results

_COLUMNS = {
    "rows_per_second": ("1,000 rows/s", "{:,.0f}", 1e3),
    "seconds": ("Seconds", "{:.3g}", 1),
    "milliseconds": ("Milliseconds", "{:.2f}", 1),
    "startup_seconds": ("Start-up, s", "{:.0f}", 1),
    "peak_bytes": ("Peak GB", "{:.1f}", 1e9),
    "idle_share": ("Waits for the host, %", "{:.0f}", 0.01),
    "auc": ("Test AUC", "{:.4f}", 1),
}
_WITH_SPREAD = ("rows_per_second", "seconds")
_LINE, _LABELS, _BARS = 24, 240, 400  # pixels


def tables(suites: Sequence[Results]) -> str:
    ratios = [[x.title, f"{x.value:.2f}", x.goal + ", **missed**" * x.is_missed] for y in suites for x in y.ratios]
    runs = [
        [name, str(len(rounds)), *(_cell(results, name, figure) for figure in _COLUMNS)]
        for results in suites
        for name, rounds in results.runs.items()
    ]
    headings = ["Run", "Rounds", *(heading for heading, *_ in _COLUMNS.values())]
    return f"{_table(['Ratio', 'Measured', 'Goal'], ratios)}\n{_table(headings, runs)}"


def chart(suites: Sequence[Results]) -> str:
    """A group of bars for each suite, to its own scale, with a line from the slowest round to the fastest."""
    lines: list[str] = []
    for results in (results for results in suites if results.chart):
        lines.append(f'<text font-weight="bold">{escape(results.chart or "")}</text>')
        scale = _BARS / max(max(results.values(name, "rows_per_second")) for name in results.runs)
        for place, name in enumerate(results.runs):
            speeds, median = results.values(name, "rows_per_second"), results.median(name)
            slowest, fastest = (_LABELS + scale * speed for speed in (min(speeds), max(speeds)))
            lines.append(
                f'<text x="{_LABELS - 8}" text-anchor="end">{escape(name.replace("`", ""))}</text>'
                f'<rect x="{_LABELS}" y="-13" width="{scale * median:.0f}" height="17" '
                f'fill="{"#b8c0cc" if place else "#3b82f6"}"/>'
                f'<path d="M{slowest:.0f} -4.5H{fastest:.0f}" stroke="#111"/>'
                f'<text x="{fastest + 6:.0f}">{round(median, -3):,.0f}</text>'
            )
    groups = "".join(f'<g transform="translate(12 {_LINE * i})">{line}</g>\n' for i, line in enumerate(lines, start=1))
    size = f'width="{_LABELS + _BARS + 100}" height="{_LINE * len(lines) + 16}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">\n'
        f'<rect width="100%" height="100%" fill="#fff"/>\n{groups}</svg>\n'
    )


def _cell(results: Results, name: str, figure: str) -> str:
    _, form, unit = _COLUMNS[figure]
    if not (values := results.values(name, figure)):
        return ""
    median, least, most = (form.format(x / unit) for x in (results.median(name, figure), min(values), max(values)))
    return f"{median} ({least}–{most})" if figure in _WITH_SPREAD and len(values) > 1 else median


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))
