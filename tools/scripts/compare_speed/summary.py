"""From rounds to medians: a comparison for each model and measure."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

from .results import BUSY, FIRST_TOKEN, GENERATION, OURS, PEAK, PEER, PROMPT, Results, Round


class Unit(NamedTuple):
    name: str
    size: int
    more_is_better: bool


UNITS = {
    PROMPT: Unit("tokens/s", 1, True),
    GENERATION: Unit("tokens/s", 1, True),
    FIRST_TOKEN: Unit("s", 1, False),
    PEAK: Unit("MiB", 1 << 20, False),
}
# The rate among the limits, and the sum in our profile that uses it up.
BOUNDS = {
    PROMPT: ("int8_operations_per_s", "operations"),
    GENERATION: ("read_bytes_per_s", "bytes"),
}


@dataclass(frozen=True)
class Comparison:
    """Each list has a value for each round, in the measure's unit."""

    results: Results
    model: str
    measure: str
    ours: list[float]
    busy: list[float]  # may be empty
    limits: list[float]  # empty if there is none, or it is unknown
    peers: dict[str, list[float]]  # by flags

    @property
    def best_flags(self) -> str:
        choose = max if UNITS[self.measure].more_is_better else min
        return choose(self.peers, key=lambda flags: median(self.peers[flags]))

    @property
    def peer(self) -> list[float]:
        return self.peers[self.best_flags]

    @property
    def ratio(self) -> float:
        return median(self.ours) / median(self.peer)

    @property
    def case(self) -> str:
        """The model, and whatever sets this run of it apart."""
        settings = self.results.settings
        depth = f"depth {settings.depth}" if settings.depth else ""
        return ", ".join(filter(None, [Path(self.model).stem, depth, settings.isa, *settings.sets]))


def figure(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"


def values(rounds: list[Round], measure: str, side: str, flags: str = "") -> list[float]:
    return [
        run.values[measure] / UNITS[measure].size
        for each in rounds
        for run in each.runs
        if (run.side, run.flags) == (side, flags) and measure in run.values
    ]


def limits(rounds: list[Round], measure: str) -> Iterator[float]:
    rate, cost = BOUNDS.get(measure, ("", ""))
    for each in rounds:
        for run in each.runs:
            if run.side == OURS and rate in each.limits:
                profile = run.profiles[measure]
                yield each.limits[rate] / (profile[cost] / profile["tokens"])


def compare(results: Results) -> Iterator[Comparison]:
    for model in dict.fromkeys(each.model for each in results.rounds):
        rounds = [each for each in results.rounds if each.model == model]
        flag_sets = [run.flags for run in rounds[0].runs if run.side == PEER]
        for measure in UNITS:
            if ours := values(rounds, measure, OURS):
                busy = values(rounds, measure, BUSY) if measure in BOUNDS else []
                peers = {flags: values(rounds, measure, PEER, flags) for flags in flag_sets}
                bounds = list(limits(rounds, measure))
                yield Comparison(results, model, measure, ours, busy, bounds, peers)
