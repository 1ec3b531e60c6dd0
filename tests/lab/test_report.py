import html
import re
import shlex

import numpy as np
import pytest

from edge_agent.cli import main
from edge_agent.config import Settings
from edge_agent.formats.options import Parser, add_options, settings_from
from edge_agent.lab import figures
from edge_agent.lab.play import play
from edge_agent.lab.trace import Trace, read_trace
from edge_agent.policy import Costs, make_policy


def calibrated(rows):
    draw = np.random.default_rng(0)
    level = draw.integers(256, size=rows)
    return Trace(level, (draw.random(rows) < level / 256).astype(float))


def cells(table):
    rows = re.findall("<tr.*?</tr>", table)
    return [[re.sub("<.*?>", " ", cell).strip() for cell in row.split("</td>")] for row in rows[1:]]


def test_the_report_opens_with_options_that_the_agent_takes_and_its_tables_agree(tmp_path):
    trace, path, report = calibrated(400), tmp_path / "day.csv", tmp_path / "day.html"
    path.write_text("score,label\n" + "\n".join(map("{},{}".format, trace.level, trace.truth)))
    options = "--policy hil-f,fixed --thresholds 0.1 0.6 --cost-fn 2 --cost-offload 0.22"
    assert main(["replay", str(path), *options.split(), "--report", str(report)]) == 0
    page = report.read_text()
    assert page.index("Use fixed") < page.index("<table")

    add_options(parser := Parser(), Settings)
    pasted = html.unescape(re.sub("<.*?>", "", re.search("<code>.*</code>", page)[0]))
    live = settings_from(parser.parse_args(shlex.split(pasted)), Settings)
    assert (live.policy, live.thresholds) == ("fixed", (0.1, 0.6))
    assert live.costs(binary=True) == Costs.for_binary(1, 2, 0.22)

    policies, prices, *_ = map(cells, re.findall("<table>.*?</table>", page))
    assert [row[0] for row in policies[:2]] == ["offline-optimal cannot be run live", "fixed best"]
    # No seed was given, so a second run at this price would differ.
    (in_table,) = (row[2:5] for row in policies if row[0] == "hil-f")
    assert [row[1:4] for row in prices if row[0] == "0.22"] == [in_table]
    assert [float(row[0]) for row in prices] == sorted(float(row[0]) for row in prices)


def test_the_bars_hold_every_offload_of_a_policy_that_only_explores():
    trace = calibrated(2000)
    run = play(make_policy("hil-f", Costs.for_binary(offload=0.9), seed=1, horizon=2000), trace)
    bars = figures.decisions(trace, [run]).axes[0].patches
    tops, edges, base = next(bar for bar in bars if bar.get_label() == "offloaded").get_data()
    heights = (base - tops) / 0.8
    assert heights @ np.histogram(trace.level, edges)[0] == pytest.approx(run.offloads)
    assert run.offloads > 200


def test_the_many_class_line_follows_the_trace(shared_data):
    trace = read_trace(shared_data / "traces/multi_imagenette_mnv1_025_224.csv")
    run = play(make_policy("hi-bayes", Costs.for_many_classes(offload=0.3), seed=1), trace)
    panel = figures.forecasts(trace, [run]).axes[0]
    gaps = panel.lines[0].get_ydata() - panel.collections[0].get_offsets()[:, 1]
    assert np.abs(gaps).mean() < 0.05
