"""Results as Markdown, padded so that it also reads on a terminal."""

from collections import Counter
from statistics import median

from .results import FIRST_TOKEN, GENERATION, PEAK, PROMPT, Results
from .summary import BOUNDS, UNITS, Comparison, compare, figure

MAIN = ["Model", "Measure", "Tandem", "Peer", "Peer's best", "Ratio", "Limit", "Share"]
BY_FLAGS = ["Model", "Measure", "Program", "Result"]
BUSY_CORE = ["Model", "Measure", "Tandem", "With a busy core", "Kept"]


def spread(values: list[float]) -> str:
    return f"{figure(median(values))} ({figure(min(values))}-{figure(max(values))})"


def quotients(above: list[float], below: list[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def share(parts: list[float], wholes: list[float]) -> str:
    shares = quotients(parts, wholes)
    return f"{median(shares):.0%} ({100 * min(shares):.0f}-{100 * max(shares):.0f})"


def heading(each: Comparison) -> list[str]:
    settings = each.results.settings
    names = {
        PROMPT: f"Prompt of {settings.prompt_tokens}",
        GENERATION: f"Generation of {settings.answer_tokens}",
        FIRST_TOKEN: "First token",
        PEAK: "Peak memory",
    }
    return [each.case, f"{names[each.measure]}, {UNITS[each.measure].name}"]


def program(each: Comparison, flags: str) -> str:
    return each.results.peer + (f" `{flags}`" if flags else "")


def main_row(each: Comparison) -> list[str]:
    ratios = quotients(each.ours, each.peer)
    ratio = f"{each.ratio:.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
    limit = ["unknown" if each.measure in BOUNDS else "", ""]
    if each.limits:
        limit = [spread(each.limits), share(each.ours, each.limits)]
    peer = [spread(each.peer), program(each, each.best_flags)]
    return [*heading(each), spread(each.ours), *peer, ratio, *limit]


def grid(header: list[str], rows: list[list[str]]) -> str:
    cells = [[cell.replace("|", r"\|") for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def conditions(results: Results) -> str:
    rounds = Counter(each.model for each in results.rounds).values()
    counts = " to ".join(map(str, sorted(set(rounds))))
    peer = f"{results.peer} {results.peer_build}".strip()
    parts = [results.cpu, f"threads: {results.settings.threads}", f"{results.kernels} kernels"]
    parts += [f"peer: {peer}", f"rounds: {counts}"]
    rates = {"read_bytes_per_s": "read GB/s", "int8_operations_per_s": "int8 GOP/s"}
    for key, name in rates.items():
        if measured := [each.limits[key] / 1e9 for each in results.rounds if key in each.limits]:
            parts.append(f"{name}: {spread(measured)}")
    return "- " + "; ".join(parts)


def markdown(files: list[Results]) -> str:
    comparisons = [each for results in files for each in compare(results)]
    by_flags = [
        [*heading(each), program(each, flags), spread(values)]
        for each in comparisons
        for flags, values in each.peers.items()
        if len(each.peers) > 1
    ]
    busy = [
        [*heading(each), spread(each.ours), spread(each.busy), share(each.busy, each.ours)]
        for each in comparisons
        if each.busy
    ]
    tables = (MAIN, list(map(main_row, comparisons))), (BUSY_CORE, busy), (BY_FLAGS, by_flags)
    sections = [grid(header, rows) for header, rows in tables if rows]
    return "\n\n".join([*sections, "\n".join(map(conditions, files))])
