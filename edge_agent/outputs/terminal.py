"""The live view, for a person at a terminal."""

import sys
from collections import Counter

from tqdm import tqdm

from edge_agent.outputs.base import Output
from edge_agent.records import Outcome
from edge_agent.status.terminal import readable


class Progress(Output):
    """A bar on standard error, above which each result can appear as a readable line."""

    name = "terminal"

    def __init__(self, total: int | None, *, show_results: bool) -> None:
        super().__init__()
        self._bar = tqdm(total=total, unit=" samples", leave=False, disable=not sys.stderr.isatty())
        self._counts: Counter[str] = Counter()
        self._lines: list[str] | None = [] if show_results else None

    def write(self, outcome: Outcome) -> None:
        self._counts[outcome.result.decided_by or "error"] += 1
        if self._lines is not None:
            self._lines.append(readable(outcome.result))

    def flush(self) -> bool:
        counts = ", ".join(f"{count} {name}" for name, count in sorted(self._counts.items()))
        self._bar.set_postfix_str(counts, refresh=False)
        self._bar.update(self._counts.total() - self._bar.n)
        if self._lines:
            tqdm.write("\n".join(self._lines))
            self._lines.clear()
        return True

    def close(self) -> None:
        self.flush()
        self._bar.close()
