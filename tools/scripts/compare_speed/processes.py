"""Running one program at a time, and what surrounds it: the page cache and a busy core."""

import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

# It ends by itself if this script is killed outright.
BUSY_LOOP = """
import os, sys
print(flush=True)
while os.getppid() == int(sys.argv[1]):
    sum(range(100000))
"""


class Failure(Exception):
    """Ends the script with its message."""


@dataclass(frozen=True)
class Finished:
    command: str
    output: str
    peak_bytes: int
    seconds: float  # from its start until it printed the awaited text, or else closed its output


def run(words: Sequence[object], variables: Mapping[str, str], awaited: bytes = b"") -> Finished:
    """Runs a program that must succeed, with the GPUs hidden. The empty text awaits any output."""
    command = [str(word) for word in words]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", **variables}
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
            )
        except OSError as error:
            raise Failure(f"cannot run {command[0]}: {error.strerror}") from None
        with process:
            try:
                output, seen = read_output(process, awaited)
                _, status, usage = os.wait4(process.pid, 0)
                process.returncode = os.waitstatus_to_exitcode(status)
            finally:
                if process.returncode is None:
                    process.kill()
        if process.returncode != 0:
            log.seek(0)
            lines = (log.read() or output).decode(errors="replace").splitlines()[-10:]
            ending = f"status {process.returncode}"
            if process.returncode < 0:
                ending = f"signal {-process.returncode}"
            raise Failure("\n  ".join([f"`{shlex.join(command)}` ended with {ending}", *lines]))
    text = output.decode(errors="replace")
    return Finished(shlex.join(command), text, 1024 * usage.ru_maxrss, seen - start)


def read_output(process: subprocess.Popen[bytes], awaited: bytes) -> tuple[bytes, float]:
    assert process.stdout
    output, seen = b"", None
    while piece := os.read(process.stdout.fileno(), 1 << 16):
        output += piece
        if seen is None and awaited in output:
            seen = time.perf_counter()
    return output, time.perf_counter() if seen is None else seen


def shards_of(model: Path) -> list[Path]:
    match = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})\.gguf", model.name)
    if not match:
        return [model]
    numbers = range(1, int(match[2]) + 1)
    return [model.with_name(f"{match[1]}-{number:05}-of-{match[2]}.gguf") for number in numbers]


def warm_page_cache(model: Path) -> None:
    # Small, since a child's peak memory counts from that of this process.
    buffer = bytearray(1 << 20)
    for shard in shards_of(model):
        with shard.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


@contextmanager
def busy_core() -> Iterator[None]:
    """Keeps the last CPU of our affinity mask busy."""
    command = [sys.executable, "-c", BUSY_LOOP, str(os.getpid())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        try:
            os.sched_setaffinity(process.pid, {max(os.sched_getaffinity(0))})
            assert process.stdout
            process.stdout.readline()
            yield
            if process.poll() is not None:
                raise Failure("the busy process ended before the run did")
        finally:
            process.kill()
