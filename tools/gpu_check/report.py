"""The results in Markdown."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

Result = dict[str, Any]

LABELS = ("stage", "check", "device", "model", "precision")
STATUSES = ("passed", "failed", "skipped")

# For each table: its heading, and its columns by their keys in the results that it shows.
TABLES = {
    "Error against the CPU, over the change that another input makes": {
        "error": "Launched singly",
        "graph_error": "Through a graph",
        "on_host": "Steps on the CPU",
    },
    "Median milliseconds for a run": {
        "ms": "With copies",
        "pinned_ms": "From pinned memory",
        "card_ms": "Without copies",
        "steps_ms": "Steps timed singly, in sum",
        "host_ms": "The host's part",
        "two_copies_ms": "Two plain copies",
    },
    "Seconds from opening the device to the first result": {
        "cold_s": "Empty caches",
        "warm_s": "Warm caches",
    },
}


def title(result: Result) -> str:
    return f"{result['stage']}: {' '.join(result[key] for key in LABELS[1:] if result[key])}"


def markdown(results: Iterable[Result]) -> str:
    """A check that was run again shows only its last result."""
    latest = list({title(result): result for result in results}.values())
    counts = collections.Counter((each["stage"], each["status"]) for each in latest)
    stages = dict.fromkeys(each["stage"] for each in latest)
    lines = ["# ferrule's GPU check", ""]
    lines += [f"- {each['description']}" for each in latest if "description" in each]
    rows = [[stage, *(counts[stage, status] for status in STATUSES)] for stage in stages]
    lines += _table(["Stage", *map(str.capitalize, STATUSES)], rows)

    for heading, columns in TABLES.items():
        keys = ["model", "precision", "device", *columns]
        rows = [[each.get(key, "") for key in keys] for each in latest if keys[3] in each]
        if rows:
            rows.sort(key=lambda row: row[:3])
            lines += ["", f"## {heading}"]
            lines += _table(["Model", "Precision", "Device", *columns.values()], rows)

    for each in latest:
        if "why" in each:
            lines += ["", f"## {each['status'].capitalize()}: {title(each)}", ""]
            lines += [f"    {line}" for line in each["why"].splitlines()]
    return "\n".join(lines) + "\n"


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    def line(cells: Iterable[object]) -> str:
        return f"| {' | '.join(f'{c:.4g}' if isinstance(c, float) else str(c) for c in cells)} |"

    return ["", line(titles), "|---" * len(titles) + "|", *map(line, rows)]
