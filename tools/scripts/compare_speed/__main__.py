"""Compares Tandem's speed on the CPU with a llama-bench's, in interleaved rounds."""

import argparse
import os
import shlex
import signal
import sys
from collections.abc import Callable
from pathlib import Path

from .plot import svg
from .processes import Failure, shards_of
from .programs import Peer, Tandem
from .results import Results, Settings, load
from .rounds import Contest
from .table import markdown

ROOT = Path(__file__).resolve().parents[3]
USAGE = """%(prog)s [options] LLAMA_BENCH MODEL.gguf...
       %(prog)s --render [--svg FILE] RESULTS.json..."""
INTERRUPTED = 130


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(word: str) -> int:
        if not word.isdecimal() or int(word) < least:
            raise argparse.ArgumentTypeError(f'"{word}" is not a whole number of {least} or more')
        return int(word)

    return whole_number


def flag_set(words: str) -> str:
    return shlex.join(shlex.split(words))


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "compare-speed", USAGE, __doc__, "docs/benchmarking.md gives the method."
    )
    add = parser.add_argument

    def count(flag: str, least: int, default: int | None, meaning: str) -> None:
        add(flag, type=at_least(least), default=default, metavar="N", help=meaning)

    add("files", nargs="+", type=Path, metavar="FILE", help=argparse.SUPPRESS)
    count("--rounds", 1, 5, "turns of each program on each model (5)")
    count("-p", 0, None, "tokens of the prompt (512)")
    count("-n", 0, 32, "tokens to generate (32)")
    count("--depth", 0, 0, "measure only generation, after this many tokens")
    count("--threads", 1, None, "for both programs (as runmodel chooses)")
    add("--isa", default=os.environ.get("TANDEM_CPU_ISA", ""), help="cap ours, and the int8 limit")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for runmodel")
    add(
        "--peer-flags",
        action="append",
        type=flag_set,
        metavar="FLAGS",
        help='try only these, written as --peer-flags="-rtr 1"; may be empty, or repeated',
    )
    add("--first-token", action="store_true", help="also time from process start to one token")
    add("--busy", action="store_true", help="also run ours beside one busy process")
    count("--read-mib", 1, 1024, "MiB that the read rate is measured on (1024)")
    add("--build", type=Path, default=ROOT / "build", metavar="DIR", help="our build (build/)")
    add("--json", type=Path, metavar="FILE", help="save the raw results after every round")
    add("--svg", type=Path, metavar="FILE", help="also write a plot")
    add("--render", action="store_true", help="show saved results instead of measuring")
    return parser


def parse_arguments() -> argparse.Namespace:
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    if arguments.render:
        for name, value in vars(arguments).items():
            if name not in ("files", "render", "svg") and value != parser.get_default(name):
                parser.error("--render measures nothing, and takes no option but --svg")
        return arguments
    if len(arguments.files) < 2:
        parser.error("name a llama-bench and at least one GGUF file")
    if arguments.depth and (arguments.p or not arguments.n):
        parser.error("--depth measures only generation: leave out -p, and keep -n above 0")
    if arguments.p is None:
        arguments.p = 0 if arguments.depth else 512
    if not arguments.p + arguments.n and (
        arguments.busy or arguments.svg or not arguments.first_token
    ):
        parser.error("-p and -n are both 0, so there is no speed to measure")
    return arguments


def check_files(models: list[Path], outputs: list[Path | None]) -> None:
    """Now, rather than after minutes of measuring."""
    for shard in (shard for model in models for shard in shards_of(model)):
        with shard.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise Failure(f"{shard} is not a GGUF file")
    for path in filter(None, outputs):
        if path.is_dir() or not os.access(path.parent, os.W_OK):
            raise Failure(f"cannot write {path}; name a file in a folder that can be written")


def prepare(arguments: argparse.Namespace) -> tuple[Contest, Results]:
    tandem = Tandem(arguments.build, arguments.isa, arguments.set)
    peer = Peer(arguments.files[0])
    cpu = tandem.describe_cpu()
    threads = arguments.threads or cpu["threads"]
    settings = Settings(
        arguments.p, arguments.n, arguments.depth, threads, arguments.isa, arguments.set
    )
    peer.speed_words(settings)  # fails now if it cannot measure at a depth
    flags = list(dict.fromkeys(arguments.peer_flags or peer.flag_sets()))
    contest = Contest(
        tandem, peer, settings, flags, arguments.busy, arguments.first_token, arguments.read_mib
    )
    return contest, Results(settings, cpu["description"], cpu["kernels"], peer.name)


def show(files: list[Results], plot: Path | None) -> None:
    print(markdown(files))
    if plot:
        plot.write_text(svg(files), encoding="utf-8")


def measure(arguments: argparse.Namespace) -> None:
    models = list(dict.fromkeys(arguments.files[1:]))
    check_files(models, [arguments.json, arguments.svg])
    contest, results = prepare(arguments)
    try:
        for number in range(arguments.rounds):
            for model in models:
                results.rounds.append(contest.play(model, number))
                results.peer_build = contest.peer.build
                if arguments.json:
                    results.save(arguments.json)
    finally:
        if results.rounds:
            show([results], arguments.svg)


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if arguments.render:
            show([load(path) for path in arguments.files], arguments.svg)
        else:
            measure(arguments)
    except Failure as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except OSError as error:
        print(f"error: {error.filename or 'writing'}: {error.strerror}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; only whole rounds are kept", file=sys.stderr)
        return INTERRUPTED
    return 0


if __name__ == "__main__":
    sys.exit(main())
