"""Fair timing on a machine whose speed changes from one second to the next."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TypeVar

Key = TypeVar("Key")
Action = Callable[[], object]

TURN_SECONDS = 0.04
BRIEF_TURN_SECONDS = 0.003
LONG_SECONDS = 0.2  # Cold caches and sleeping threads add next to nothing to an action this long.


def seconds_for(action: Action) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def median_ms(action: Action, seconds: float) -> float:
    times, end = [seconds_for(action)], time.monotonic() + seconds
    while time.monotonic() < end:
        times.append(seconds_for(action))
    return statistics.median(times) * 1e3


def settle() -> None:
    """Waits for idle threads: an engine's spin after a run, and would slow the next engine."""
    pause = 0.01  # Longer than a scheduler's tick, by which other threads' time is counted.
    for _ in range(50):
        used = time.process_time()
        time.sleep(pause)
        if time.process_time() - used < pause / 10:
            return


def rotations(keys: Iterable[Key]) -> Iterator[list[Key]]:
    """Endless rounds, each of which starts one key later."""
    order = list(keys)
    for first in itertools.cycle(range(len(order))):
        yield order[first:] + order[:first]


def time_turn(action: Action, warm_up: bool) -> list[float]:
    settle()
    if warm_up:
        action()
    return time_calls(action, TURN_SECONDS)


def time_calls(action: Action, seconds: float) -> list[float]:
    """The seconds taken by each of one or more consecutive calls."""
    deadline = time.perf_counter() + seconds
    times = [seconds_for(action)]
    while time.perf_counter() < deadline:
        times.append(seconds_for(action))
    return times


def turns(actions: Mapping[Key, Action], rounds: int, seconds: float = 0) -> dict[Key, list[float]]:
    """Each action's seconds in each round of short turns, so that a slow spell slows all alike.

    It goes on for at least `rounds` rounds, and for at least `seconds` in all.
    """
    # First calls allocate and compile, so they are not counted.
    warm_up = min(seconds_for(action) for action in actions.values()) < LONG_SECONDS
    times: dict[Key, list[float]] = {key: [] for key in actions}
    deadline = time.perf_counter() + seconds
    for done, order in enumerate(rotations(actions), 1):
        for key in order:
            # One figure a turn: a fast spell fits more calls in, and must not count for more.
            times[key].append(statistics.median(time_turn(actions[key], warm_up)))
        if done >= rounds and time.perf_counter() >= deadline:
            break
    return times


def brief_turns(actions: Mapping[Key, Action], rounds: int, pause: float) -> dict[Key, list[float]]:
    """As `turns`, for hundreds of small actions. Their idle threads must sleep within `pause`."""
    times: dict[Key, list[float]] = {key: [] for key in actions}
    for order in itertools.islice(rotations(actions), rounds):
        for key in order:
            time.sleep(pause)
            # The first call wakes threads and fills caches, so it counts only if it is very long.
            first = seconds_for(actions[key])
            is_long = first > 10 * BRIEF_TURN_SECONDS
            calls = [first] if is_long else time_calls(actions[key], BRIEF_TURN_SECONDS)
            times[key].append(statistics.median(calls))
    return times


def medians(actions: Mapping[Key, Action], rounds: int, seconds: float = 0) -> dict[Key, float]:
    """Each action's median over its `turns`."""
    return {key: statistics.median(times) for key, times in turns(actions, rounds, seconds).items()}


def ratio(above: Iterable[float], below: Iterable[float]) -> float:
    """The median ratio of two actions' `turns`, each taken within one round."""
    return statistics.median(a / b for a, b in zip(above, below, strict=True))
