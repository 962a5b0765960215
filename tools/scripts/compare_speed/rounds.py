"""One round: the limits, then each contender in turn."""

import sys
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from .processes import busy_core, warm_page_cache
from .programs import Peer, Tandem
from .results import BUSY, OURS, PEER, Round, Run, Settings
from .summary import UNITS, figure


@dataclass(frozen=True)
class Contest:
    tandem: Tandem
    peer: Peer
    settings: Settings
    peer_flags: list[str]
    busy: bool
    first_token: bool
    read_mebibytes: int

    @property
    def measures_speed(self) -> bool:
        return self.settings.prompt_tokens + self.settings.answer_tokens > 0

    def play(self, model: Path, number: int) -> Round:
        """Each round starts one contender further on, so that no place in the order favours one."""
        runs = [Run(OURS), *(Run(PEER, flags) for flags in self.peer_flags)]
        runs += [Run(BUSY)] if self.busy else []
        first = number % len(runs)
        runs = runs[first:] + runs[:first]
        limits = {}
        if self.measures_speed:
            limits = self.tandem.measure_limits(self.settings, self.read_mebibytes)
        for run in runs:
            self.take_turn(model, run)
            print(f"{model.stem}, round {number + 1}, {self.describe(run)}", file=sys.stderr)
        return Round(str(model), limits, runs)

    def take_turn(self, model: Path, run: Run) -> None:
        program = self.peer if run.side == PEER else self.tandem
        if self.measures_speed:
            warm_page_cache(model)
            with busy_core() if run.side == BUSY else nullcontext():
                program.measure_speed(model, self.settings, run)
        if self.first_token and run.side != BUSY:
            warm_page_cache(model)
            program.measure_first_token(model, self.settings, run)

    def describe(self, run: Run) -> str:
        names = {OURS: "Tandem", BUSY: "Tandem with a busy core"}
        name = names.get(run.side, f"{self.peer.name} {run.flags}".strip())
        figures = [
            f"{measure} {figure(value / UNITS[measure].size)} {UNITS[measure].name}"
            for measure, value in run.values.items()
        ]
        return f"{name}: {', '.join(figures)}"
