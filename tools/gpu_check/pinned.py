"""Prints the median time of a run whose inputs and output lie in pinned memory."""

import argparse
import json

import numpy as np

from bench import timing
from gpu_check.outputs import read_feeds


def main() -> None:
    import ferrule

    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "device", "precision"):
        parser.add_argument(name)
    parser.add_argument("seconds", type=float)
    parser.add_argument("inputs", nargs="+", metavar="NAME=FILE")
    options = parser.parse_args()
    settings = ferrule.SessionOptions(precision=options.precision)
    session = ferrule.InferenceSession(options.model, settings, device=options.device)

    feeds = read_feeds(options.inputs)
    name = session.get_outputs()[0].name
    (expected,) = session.run([name], feeds)
    for key, array in feeds.items():
        feeds[key] = ferrule.pinned_empty(array.shape, array.dtype, options.device)
        feeds[key][...] = array
    out = {name: ferrule.pinned_empty(expected.shape, expected.dtype, options.device)}
    median = timing.median_ms(lambda: session.run([name], feeds, out=out), options.seconds)
    np.testing.assert_array_equal(out[name], expected)
    print(json.dumps({"pinned_ms": median}))


if __name__ == "__main__":
    main()
