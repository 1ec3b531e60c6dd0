"""The status document in words."""

import itertools
import sys
import time
from collections.abc import Iterator

from msgspec.structs import astuple

from edge_agent.formats.escaping import first_few, printable
from edge_agent.formats.fitting import wrapped
from edge_agent.records import Result
from edge_agent.status.document import Disagreement, SourceStatus, Status, Stretch
from edge_agent.status.ledger import COUNTS

RECENT_SHOWN, CLASSES_SHOWN, STRETCHES_SHOWN = 5, 12, 8
TITLE_COLUMNS = 14
CURVE_LEVELS = (0, 32, 64, 96, 128, 160, 192, 224, 255)


def readable(result: Result) -> str:
    if result.error is not None:
        return printable(f"{result.id:<32}  error: {result.error}")
    line = f"{result.id:<32}  {result.label:<24}  {result.decided_by} ({result.reason})"
    if result.label != result.local_label:
        line += f"; the small model said {result.local_label}"
    return printable(line)


def answer_counts(status: Status, since: Status | None = None) -> str:
    counts = {words: getattr(status, key) - getattr(since, key, 0) for key, words in COUNTS.items()}
    return ", ".join(f"{count:,} {words}" for words, count in counts.items() if count)


def losses(status: Status) -> list[str]:
    lost = {f"lost by the {name} output": n for name, n in status.dropped_results.items()}
    lost = {"frames dropped": status.dropped_frames} | lost
    return [f"{count:,} {words}" for words, count in lost.items() if count]


def unmatched(status: Status) -> list[str]:
    if not (names := status.unmatched_labels):
        return []
    count = sum(names.values())
    return [printable(f"{count:,} under names that the model lacks ({first_few([*names])})")]


def describe(status: Status, columns: int = sys.maxsize) -> str:
    sections = {
        "Problems": (f"{p.message} (for {_duration(p.age_s)})" for p in status.problems),
        "Source": _source(status.source),
        "Samples": _samples(status),
        "Learning": _learning(status),
        "Cost": _cost(status),
        "Disagreement": _disagreement(status.disagreement),
        "Link": _link(status),
        "Waiting": _waiting(status),
        "Budget": _budget(status),
        "Levels": _levels(status),
        "Changes": (f"{c.kind}, at decision {c.round:,}" for c in status.changes),
        "Recent": map(readable, status.recent[:RECENT_SHOWN]),
    }
    lines = [
        wrapped(printable(f"{status.model} under {status.policy}: {_age(status)}"), columns),
        "",
    ]
    for title, section in sections.items():
        text = wrapped("\n".join(map(printable, section)), max(columns - TITLE_COLUMNS, 20))
        for number, line in enumerate(text.splitlines()):
            lines.append(f"{'' if number else title:{TITLE_COLUMNS}}{line}")
    return "\n".join(lines)


def _age(status: Status) -> str:
    if status.live:
        return "running, live figures"
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(status.as_of))
    return f"no agent answers; figures saved {_duration(time.time() - status.as_of)} ago ({when})"


def _duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60))
    unit, length_s = next((each for each in units if seconds >= 2 * each[1]), ("s", 1))
    return f"{max(seconds, 0) / length_s:.0f} {unit}"


def _source(source: SourceStatus | None) -> Iterator[str]:
    if source and source.last_sample_s is not None:
        yield f"{source.state}; last sample {_duration(source.last_sample_s)} ago"
    elif source:
        yield f"{source.state}; no sample in this run"


def _samples(status: Status) -> Iterator[str]:
    yield f"{status.samples:,}, of which {status.offload_share:.1%} offloaded"
    if counts := answer_counts(status):
        yield counts
    yield from losses(status) + unmatched(status)


def _learning(status: Status) -> Iterator[str]:
    if learning := status.learning:
        yield f"{learning.answers:,} answers learned, {learning.kept:,} of them kept"
        classes = [f"{name} {count:,}" for name, count in learning.classes.items()]
        if classes:
            yield ", ".join(classes[:CLASSES_SHOWN]) + ", ..." * (len(classes) > CLASSES_SHOWN)
    if len(stretches := status.offloads_over_time) > 1:
        yield "offloaded, from first to last: " + " ".join(map("{:.0%}".format, _fewer(stretches)))


def _fewer(stretches: list[Stretch]) -> Iterator[float]:
    """The shares offloaded, joined until they fit on a line."""
    step = -(-len(stretches) // STRETCHES_SHOWN)
    for start in range(0, len(stretches), step):
        joined = stretches[start : start + step]
        yield sum(s.samples * s.offload_share for s in joined) / sum(s.samples for s in joined)


def _cost(status: Status) -> Iterator[str]:
    cost = status.cost
    yield from [cost.saving] if cost.saving else []
    paid = f"{_amount(status.channel_cost)} of it paid for offloads"
    yield f"so far          {_interval(*astuple(cost.so_far))}; {paid}"
    yield f"always-local    {_interval(*astuple(cost.always_local))}"
    yield f"always-offload  {_amount(cost.always_offload)}"
    source = f" (by {status.cost_source})" if status.link else ""
    prices = (f"{name.replace('_', ' ')} {_amount(n)}" for name, n in status.prices.items())
    yield f"prices          {', '.join(prices)}{source}"


def _disagreement(found: Disagreement) -> Iterator[str]:
    yield (
        f"with the server, among {found.among:,} local answers ({found.confidence:.0%} intervals)"
    )
    for kind, figure in found.kinds.items():
        yield f"{kind.replace('_', ' '):16}{_interval(*map(round, astuple(figure)))}"
    if found.unchecked:
        yield f"{found.unchecked:,} had no chance of an audit, so any of those may be wrong"


def _link(status: Status) -> Iterator[str]:
    if link := status.link:
        trip = f", round trip {link.round_trip_s * 1000:,.0f} ms" if link.round_trip_s else ""
        age = f" {_duration(link.age_s)} ago" if isinstance(link.age_s, float) else ""
        yield link.state + age + trip + (f": {link.problem}" if link.problem else "")
    else:
        yield "not used"
    if reasons := status.fallback_reasons:
        yield "fallbacks: " + ", ".join(f"{count:,} {why}" for why, count in reasons.items())


def _waiting(status: Status) -> Iterator[str]:
    if (past := status.history) and (status.waiting or past.answered_late or past.dropped):
        late = f"{past.answered_late:,} answered late, at a cost of {_amount(past.late_cost)}"
        yield f"{status.waiting:,} for the server; {late}; {past.dropped:,} dropped"


def _budget(status: Status) -> Iterator[str]:
    for cap in status.budget:
        pause = f"; offloading resumes in {_duration(cap.resumes_in_s)}" if cap.resumes_in_s else ""
        yield f"{cap.left:,} of {cap.cap:,} {cap.unit} per {cap.period} left{pause}"
    if status.budget:
        kept = status.kept_local_by_budget
        yield f"the cap holds, and has kept {kept:,} sample{'s' * (kept != 1)} local"


def _levels(status: Status) -> Iterator[str]:
    levels = status.levels
    words = {"negative": "accept negative", "offload": "offload"}
    words["positive"] = "accept positive" if status.binary else "accept"
    # A learner weighs more than the level, so no level has one action.
    for action, meaning in () if status.learning else words.items():
        if members := [level for level, each in enumerate(levels.actions) if each == action]:
            share = sum(levels.traffic[n] for n in members) / max(sum(levels.traffic), 1)
            yield f"{meaning:16}{share:.1%} of samples: {_ranges(members)}"
    if curve := levels.curve:
        yield f"{'at level':16}" + "".join(f"{level:<6}" for level in CURVE_LEVELS).rstrip()
        chances = "".join(f"{curve.mean[level]:<6.0%}" for level in CURVE_LEVELS)
        yield f"{'positive' if status.binary else 'right':16}{chances.rstrip()}"


def _ranges(levels: list[int]) -> str:
    groups = itertools.groupby(enumerate(levels), lambda pair: pair[1] - pair[0])
    runs = [[level for _, level in group] for _, group in groups]
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def _interval(estimate: float, low: float, high: float) -> str:
    if low == high:
        return _amount(estimate)
    return f"about {_amount(estimate)} ({_amount(low)} to {_amount(high)})"


def _amount(number: float | None) -> str:
    if number is None:
        return "unknown"
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
