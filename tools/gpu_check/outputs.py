"""Runs a model on several inputs in one session, and saves the first output of each run."""

import argparse
import warnings
from collections.abc import Iterable

import numpy as np

from bench.models import Feeds


def read_feeds(words: Iterable[str]) -> Feeds:
    """Each word is NAME=FILE."""
    return {name: np.load(file) for name, _, file in (word.partition("=") for word in words)}


def main() -> None:
    import ferrule

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "device", "precision", "file"):
        parser.add_argument(name)
    parser.add_argument("--run", nargs="+", action="append", metavar="NAME=FILE")
    options = parser.parse_args()
    warnings.simplefilter("error")  # Such as that of a tile which has failed its check.
    settings = ferrule.SessionOptions(precision=options.precision)
    session = ferrule.InferenceSession(options.model, settings, device=options.device)
    np.save(options.file, [session.run(None, read_feeds(words))[0] for words in options.run])


if __name__ == "__main__":
    main()
