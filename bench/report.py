"""Markdown for the benchmarks' results."""

from collections.abc import Iterable, Sequence

from bench import engines, processor


def print_setup(engine_names: Iterable[str]) -> None:
    versions = ", ".join(f"{engine} {engines.version(engine)}" for engine in engine_names)
    print(f"\n{processor.name()}; {versions}.\n")


def print_header(titles: Sequence[str]) -> None:
    """Starts a table whose first column is a name and whose others are numbers."""
    print_row(titles)
    print("|---|" + "--:|" * (len(titles) - 1))


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
