"""What the commands that are written in Python share: `ferrule compare` and `ferrule serve`."""

import argparse
import contextlib
import difflib
import math
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn, TextIO, get_args

from ferrule._errors import Error
from ferrule._options import GraphOptimizationLevel, Precision, SessionOptions

FAILURE, BAD_USAGE, INTERRUPTED = 1, 2, 130


class UsageError(Exception):
    pass


class Parser(argparse.ArgumentParser):
    def __init__(self, command: str, operands: str, description: str, epilog: str) -> None:
        super().__init__(
            prog=f"ferrule {command}",
            usage=f"%(prog)s [OPTIONS] {operands}",
            description=description,
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self._flags: list[str] = []

    def add(self, name: str, about: str, metavar: str | None = None, **settings: Any) -> None:
        if name.startswith("-"):
            self._flags.append(name)
        if metavar:
            settings["metavar"] = metavar
        if isinstance(settings.get("default"), int | str):
            about += " (default: %(default)s)"
        self.add_argument(name, help=about, **settings)

    def add_list(self, flag: str, about: str, metavar: str) -> None:
        self.add(flag, about, metavar, action="append", default=[])

    def add_session_flags(self) -> None:
        """The device, and the flags that `session_options` reads."""
        devices = "cpu, auto, cuda, vulkan, a card such as cuda:1, or reference"
        self.add("--device", devices, "NAME", default="cpu")
        rounding = "What the factors of products may be rounded to"
        self.add("--precision", rounding, choices=get_args(Precision), default="float32")
        threads = "The most threads for one run; 0 means all"
        self.add("--threads", threads, "N", type=whole, default=0)
        as_written = "Have ferrule run every node as the model has it"
        self.add("--no-optimize", as_written, action="store_true")
        self.add("--no-winograd", "Do not use Winograd's convolution", action="store_true")

    def refuse(self, word: str, advice: str | None = None) -> NoReturn:
        """For a word that is left over. Without `advice`, it suggests the nearest flag."""
        flag = word.partition("=")[0]
        near = [advice] if advice else difflib.get_close_matches(flag, self._flags, 1, 0.75)
        question = f' Did you mean "{near[0]}"?' if near else ""
        raise UsageError(f'"{word}" is not expected.{question}')

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def print_help(self, file: object = None) -> None:
        write(sys.stdout, self.format_help())


def session_options(arguments: argparse.Namespace) -> SessionOptions:
    options = SessionOptions(
        intra_op_num_threads=arguments.threads,
        precision=arguments.precision,
        winograd=not arguments.no_winograd,
    )
    if arguments.no_optimize:
        options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    return options


def exit_status(command: Callable[[], int]) -> int:
    """Runs the command, and reports what it raises as the other commands do."""
    try:
        return command()
    except UsageError as error:
        tell(f"{printable(str(error))}\nRun with --help for more information.\n")
        return BAD_USAGE
    except (Error, OSError) as error:
        tell(f"ferrule: error: {printable(str(error))}\n")
        return FAILURE
    except KeyboardInterrupt:
        return INTERRUPTED


def printable(text: str) -> str:
    """So that a model's text cannot command the terminal or forge a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def write(stream: TextIO | None, text: str) -> None:
    """A reader that has gone, as `head` does, is no error."""
    if stream is None or stream.closed:
        return
    try:
        stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
        stream.flush()
    except OSError as error:
        with contextlib.suppress(OSError):
            stream.close()  # Or Python would try again at the exit.
        if not isinstance(error, BrokenPipeError):
            raise OSError(f"cannot write the output: {error.strerror}") from None


def tell(text: str) -> None:
    with contextlib.suppress(OSError):
        write(sys.stderr, text)


def number(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f'expected a number from 0, got "{text}"')


def whole(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise argparse.ArgumentTypeError(f'expected a whole number from 0, got "{text}"')
    return int(text)


def size(text: str) -> int:
    """In bytes. K, M, G and T are powers of 1024."""
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)(?:([kmgt])i?)?b?", text.lower())
    if not match:
        raise argparse.ArgumentTypeError(f'expected a size such as 512M or 1.5G, got "{text}"')
    return math.ceil(math.ldexp(float(match[1]), 10 * " kmgt".index(match[2] or " ")))
