"""Prints the requests per second that 8 clients get from `ferrule serve`, on the same machine.

YOLOv8n is compared with 8 callers of one session in this process. MiniLM gets one short sentence a
request, and is compared with the best of several setups of MLServer on ONNX Runtime.

The clients share the cores with the server, so they do as little as they can. They are
tritonclient's asyncio clients on one uvloop, each with a connection of its own. They encode their
inputs once, and decode every answer to an array. On pictures they still take about an eighth of
two cores, so one row has clients that copy nothing. Run nothing else meanwhile.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
from tokenizers import Tokenizer

from bench import engines, models, report, serve_clients, serve_servers, timing
from bench.models import Feeds
from bench.serve_clients import Callers, Clients, ReadyClients, Work
from bench.serve_servers import Server, Tuning

Rates = dict[Callers | Clients, list[float]]  # Requests per second, in each round.

TURN_SECONDS = {"yolov8n": 2, "minilm": 0.4}
PADDED_LENGTH = 32
TEXTS = [
    "weather tomorrow",
    "How do I reset my password?",
    "cheap flights from Lisbon to Oslo in March",
    "The parcel arrived late, and the box was crushed on one side.",
    "opening hours",
    "Interest rates rose again this quarter.",
    "Can I change the delivery address after I have paid for the order?",
    "best way to cook brown rice",
    "My laptop no longer wakes from sleep when it is plugged into the second monitor at work.",
    "Where is the nearest pharmacy?",
    "cancel subscription",
    "A man is playing a guitar on the stage.",
    "Please send me a copy of last month's invoice, with our new company name on it.",
    "symptoms of vitamin D deficiency",
    "The room was clean and quiet, but breakfast was cold and the lift was broken all week long.",
    "Is this jacket waterproof?",
]

# MLServer's defaults, and the setups that can win. --search tries them all.
TUNINGS = [
    Tuning(),
    Tuning(workers=0, no_spin=True, in_thread=True, lean=True),
    Tuning(workers=0, threads=1, in_thread=True, lean=True),
    Tuning(workers=2, threads=1, lean=True),
    Tuning(workers=0, threads=1, in_thread=True, batch=4, lean=True),
    Tuning(workers=0, threads=1, batch=8, lean=True),
    Tuning(workers=1, threads=1, batch=4, lean=True),
]
EVERY_TUNING = [Tuning()] + [
    Tuning(workers, threads, no_spin, in_thread, batch, lean=True)
    for workers, in_thread in [(0, False), (0, True), (1, False), (2, False)]
    for threads, no_spin in [(0, False), (0, True), (1, False)]
    for batch in (0, 4, 8)
]


def sentences(padded: bool) -> list[Feeds]:
    tokenizer = Tokenizer.from_file(str(models.path("minilm", ".json")))
    tokenizer.no_padding()
    if padded:
        tokenizer.enable_padding(length=PADDED_LENGTH)
    return [
        {
            "input_ids": np.array([each.ids], np.int64),
            "attention_mask": np.array([each.attention_mask], np.int64),
            "token_type_ids": np.array([each.type_ids], np.int64),
        }
        for each in tokenizer.encode_batch(TEXTS)
    ]


def settle(servers: set[Server]) -> None:
    """Waits for idle servers: a run's threads spin after it, and would slow the next contender."""
    timing.settle()
    for _ in range(100):
        used = {server: server.cpu_seconds() for server in servers}
        time.sleep(0.05)
        if all(server.cpu_seconds() - used[server] < 0.015 for server in servers):  # One tick.
            return
    raise RuntimeError("a server is busy without requests, and would disturb the others")


def rates(work: Work, local: Callers, remote: Sequence[Clients], rounds: int) -> Rates:
    expected = [local.run(feeds)[0] for feeds in work.requests]
    for clients in remote:
        clients.check(work, expected)
    measured: Rates = {local: [], **{clients: [] for clients in remote}}
    for order in itertools.islice(timing.rotations(measured), rounds):
        for each in order:
            settle({clients.server for clients in remote})
            measured[each].append(each.rate(work, TURN_SECONDS[work.model]))
    return measured


def print_table(title: str, measured: Rates, base: Callers | Clients, base_title: str) -> None:
    report.print_header([title, "Protocol", "Requests/s", f"/ {base_title}"])
    for each, figures in measured.items():
        rate, ratio = statistics.median(figures), timing.ratio(figures, measured[base])
        report.print_row([each.name, each.protocol, f"{rate:.1f}", f"{ratio:.2f}"])
    print()


def pictures(args: argparse.Namespace) -> None:
    work = Work("yolov8n", "output0", [models.feeds("yolov8n", seed) for seed in (0, 1)])
    file = models.path(work.model)
    local = Callers(engines.load("ferrule", file))
    with serve_servers.ferrule(file) as server:
        remote = [Clients(server, "ferrule serve", way) for way in ("HTTP binary", "gRPC")]
        remote.append(ReadyClients(server, "ferrule serve", "HTTP binary, bodies made beforehand"))
        print_table(work.model, rates(work, local, remote, args.rounds), local, local.name)


def texts(args: argparse.Namespace) -> None:
    file = models.path("minilm")
    local = Callers(engines.load("ferrule", file))
    with ExitStack() as stack:
        own = []
        for flags in ([], ["--max-batch", str(serve_clients.COUNT)]):
            server = stack.enter_context(serve_servers.ferrule(file, *flags))
            name = " ".join(["ferrule serve", *flags])
            own += [Clients(server, name, way) for way in ("HTTP JSON", "HTTP binary", "gRPC")]
        peers = {
            tuning: stack.enter_context(serve_servers.mlserver(file, tuning))
            for tuning in (EVERY_TUNING if args.search else TUNINGS)
        }
        for padded in (False, True):
            theirs = [
                Clients(server, f"MLServer, {tuning}", way)
                for tuning, server in peers.items()
                for way in ("HTTP JSON", "gRPC")  # It has no binary tensors over HTTP.
                if padded or not tuning.batch
            ]
            work = Work("minilm", "last_hidden_state", sentences(padded))
            measured = rates(work, local, own + theirs, args.rounds)
            lengths = sorted(feeds["input_ids"].size for feeds in work.requests)
            size = f"padded to {lengths[0]}" if padded else f"{lengths[0]} to {lengths[-1]}"
            best = max(theirs, key=lambda each: statistics.median(measured[each]))
            print_table(f"{work.model}, {size} tokens", measured, best, "MLServer's best")


def main() -> None:
    benchmarks = {"yolov8n": pictures, "minilm": texts}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=benchmarks, default=list(benchmarks))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--search", action="store_true", help="try every setup of MLServer")
    args = parser.parse_args()

    report.print_setup(["ferrule", "onnxruntime"])
    for model in args.models:
        benchmarks[model](args)


if __name__ == "__main__":
    main()
