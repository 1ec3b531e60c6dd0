"""`edge-agent replay`: run policies over a recorded trace."""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from edge_agent.errors import ConfigError, import_extra
from edge_agent.formats.fitting import aligned, columns_of, wrapped
from edge_agent.formats.options import Parser, add_options, refuse_overwriting
from edge_agent.lab import summary
from edge_agent.lab.play import OfflineOptimal, Run, play
from edge_agent.lab.results import outcomes
from edge_agent.lab.settings import ReplaySettings, replay_settings
from edge_agent.lab.trace import Trace, read_trace
from edge_agent.outputs.lines import JsonLines
from edge_agent.policy import Decision, Policy

_YARDSTICKS = ("always-local", "always-offload", OfflineOptimal.name)


def main(argv: list[str]) -> int:
    parser = Parser(
        prog="edge-agent replay",
        description="Show what each policy and price would have cost on a recorded trace.",
    )
    columns = "CSV with score,label or score,prediction,label, and optionally cost and true_label"
    parser.add_argument("trace", type=Path, metavar="TRACE", help=columns)
    add_options(parser, ReplaySettings)
    arguments = parser.parse_args(argv)
    return _replay(arguments.trace, replay_settings(arguments))


def _replay(path: Path, settings: ReplaySettings) -> int:
    _check_destinations(path, settings)
    trace = read_trace(path, settings.positive, settings.scores, settings.skip_unlabelled)
    costs, offload_words = settings.prices(trace)
    order = "in file order"
    if settings.samples:
        order = f"drawn from {len(trace):,} rows"
        trace = trace.resampled(settings.samples, settings.seed)
    trace = trace.take(slice(settings.limit))
    names = settings.policy_names(trace.binary)
    comparing = len(names) > 1
    if comparing and settings.output:
        raise ConfigError("--output holds the results of one policy: give just one --policy")
    policies = {name: settings.policy_for(name, costs, trace) for name in (*names, *_YARDSTICKS)}
    if len({policy.name for policy in policies.values()}) < len(policies):
        raise ConfigError("two policies have the same file name and NAME: rename one")
    if not trace:
        return 0

    runs = {}
    for name, policy in policies.items():
        if comparing or name != names[0]:
            runs[name] = play(policy, trace, allowance=settings.allowance(trace))
        else:
            runs[name] = _play_aloud(policy, trace, settings)
    prices = f"{len(trace):,} samples, {order}. {summary.describe_costs(costs, offload_words)}"
    notes = prices, settings.describe_budget(), summary.describe_labels(trace)
    setting = "\n".join(filter(None, notes))
    options = " ".join(settings.live_options(summary.best_live(runs), costs))
    columns = columns_of(stream := sys.stdout if comparing else sys.stderr)
    print(
        wrapped(setting, columns),
        aligned(summary.comparison(runs), columns),
        wrapped(summary.describe_optimum(runs), columns),
        f"{wrapped(summary.describe_best(runs), columns)}\n  {options}",
        sep="\n\n",
        file=stream,
    )
    if settings.report:
        from edge_agent.lab.report import report_page

        page = report_page(path.name, setting, trace, runs, settings)
        try:
            settings.report.write_text(page, encoding="utf-8", errors="replace")
        except OSError as error:
            raise ConfigError(f"cannot write {settings.report}: {error.strerror}") from error
    return 0


def _check_destinations(trace: Path, settings: ReplaySettings) -> None:
    """Refuse now what would otherwise fail after a long replay, or destroy the trace."""
    refuse_overwriting(settings, {"the trace": trace})
    for path in filter(None, (settings.output, settings.report)):
        if not os.path.isdir(path.parent):  # noqa: PTH112 (Path.is_dir can raise)
            raise ConfigError(f"cannot write {path}: create the folder {path.parent} first")
    if settings.report:
        import_extra("matplotlib", "plot", "--report")


def _play_aloud(policy: Policy, trace: Trace, settings: ReplaySettings) -> Run:
    """Write a result a row, except to a terminal."""
    allowance = settings.allowance(trace)
    if settings.output is None and sys.stdout.isatty():
        return play(policy, trace, allowance=allowance)
    lines = JsonLines(settings.output)

    def write(rows: Trace, decisions: Sequence[Decision]) -> None:
        for outcome in outcomes(rows, decisions, policy.costs):
            lines.write(outcome)
        if not lines.flush():
            raise ConfigError("the results are incomplete: free some space, or change --output")

    try:
        with closing(lines):
            return play(policy, trace, write, allowance)
    except BrokenPipeError:  # Such as `| head`.
        raise SystemExit(0) from None
