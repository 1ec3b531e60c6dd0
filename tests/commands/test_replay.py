import itertools
import json
import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from edge_agent.cli import main
from edge_agent.lab.play import OfflineOptimal, play
from edge_agent.lab.trace import Trace
from edge_agent.policy import POLICY_NAMES, Costs, make_policy

SMALL = "score,label,cost\n10,0,0.1\n100,1,0.2\n200,0,0.3\n250,1,0.4\n"
RUN_REPLAY = "import sys; from edge_agent.cli import main; main(['replay', *sys.argv[1:]])"


@pytest.fixture
def replay(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(text, options="", status=0):
        Path("trace.csv").write_text(text)
        assert main(["replay", "trace.csv", *options.split()]) == status
        return capfd.readouterr()

    return run


def results(lines):
    return [json.loads(line) for line in lines.splitlines()]


def figures(table, policy):
    return next(line.split()[1:] for line in table.splitlines() if line.startswith(policy + " "))


def as_text(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


def calibrated(rounds):
    draw = np.random.default_rng(0)
    level = (256 * draw.beta(0.3, 0.3, rounds)).astype(int).clip(0, 255)
    return level, (draw.random(rounds) < level / 256).astype(int)


def test_one_result_a_row_and_a_summary_that_adds_up(replay):
    out, err = replay(SMALL, "--policy fixed --thresholds 0.2 0.5 --cost-fp 0.7")
    lines = results(out)
    assert [(line["id"], line["label"]) for line in lines] == list(zip("1234", "0111", strict=True))
    assert lines[1] == {
        "id": "2",
        "label": "1",
        "positive": True,
        "decided_by": "server",
        "reason": "uncertain",
        "local_label": "0",
        "level": 100,
        "cost": 0.2,
    }
    assert figures(err, "fixed") == ["1", "25.0%", "0", "1", "0.900", "0.2250", "+0.400"]


def test_many_classes_are_answered_by_name(replay):
    text = "score,prediction,label\n10,cat,fox\n250,dog,cat\n"
    out, err = replay(text, "--policy fixed --thresholds 0.5")
    answers = [(line["label"], line["local_label"], line["decided_by"]) for line in results(out)]
    assert answers == [("fox", "cat", "server"), ("dog", "dog", "local")]
    assert "positive" not in out
    assert figures(err, "fixed")[2:4] == ["1", "1.300"]


def test_a_servers_probability_is_answered_by_the_prices(replay):
    out, err = replay("score,label\n9,0.25\n9,0.05\n", "--policy always-offload --cost-fp 0.25")
    assert [line["label"] for line in results(out)] == ["1", "0"]
    assert "expected values" in err
    assert float(figures(err, "always-offload")[4]) == pytest.approx(0.6 + 0.1875 + 0.05, abs=1e-4)


def test_output_is_appended_and_limit_stops_early(replay):
    for limit in (3, 0, 1):
        assert replay(SMALL, f"--output out.jsonl --limit {limit}").out == ""
    assert [line["id"] for line in results(Path("out.jsonl").read_text())] == list("1231")


def test_resampling_follows_the_seed(replay):
    first, again, other = (replay(SMALL, f"--samples 50 --seed {seed}").out for seed in (0, 0, 1))
    assert first == again != other
    assert len(results(first)) == 50


def test_a_comparison_is_itself_the_output(replay):
    out, err = replay(SMALL, "--policy HI-LCB-2D,h2t2 --policy hil-f --policy h2t2")
    names = [line.split()[0] for line in out.split("\n\n")[1].splitlines()]
    yardsticks = ["always-local", "always-offload", "offline-optimal"]
    assert sorted(names[1:]) == sorted(["hi-lcb-2d", "h2t2", "hil-f", *yardsticks])
    totals = [float(figures(out, name)[4]) for name in names[1:]]
    assert totals == sorted(totals)
    assert not err
    everything = replay("score,prediction,label\n9,a,a\n", "--policy all").out
    assert [name for name in POLICY_NAMES if f"\n{name} " not in everything] == ["h2t2", "fixed"]


@pytest.mark.parametrize(
    ("text", "options", "cost", "source"),
    [
        (SMALL, "", 0.1, "cost column"),
        (SMALL, "--cost-fn 20", 0.1, "cost column"),
        (SMALL, "--cost-offload 0", 0, "your price"),
        (SMALL, "--cost-fn 20 --cost-offload 2", 2, "your price"),
        (SMALL, "--cost-fn 20 --cost-offload server", 0.1, "cost column"),
        ("score,label,cost\n9,1,300\n", "--cost-fn 1000", 300, "cost column"),
        ("score,label,cost\n9,1,\n9,1,5\n", "--cost-offload 0.2", 0.2, "your price"),
        ("score,label\n9,1\n", "", 0.3, "default tariff"),
    ],
)
def test_one_source_of_channel_cost_applies_and_is_named(replay, text, options, cost, source):
    out, err = replay(text, "--policy always-offload " + options)
    assert results(out)[0]["cost"] == cost
    assert source in err


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (SMALL, "--cost-error 1", "this task is binary"),
        ("score,label\n9,1\n", "--cost-fn 20", "has no costs"),
        ("score,label\n9,1\n", "--cost-offload server", "has no costs"),
        ("score,label,cost\n9,1,\n9,1,0.2\n", "", "no cost in 1 of 2"),
        ("score,label\n9,\n", "", "always-offload"),
        (SMALL, "--budget lots", "500/day"),
        (SMALL, "--policy best", "no policy best"),
        (SMALL, "--policy fixed --output out.jsonl", "--thresholds"),
        (SMALL, "--policy h2t2,hil-f --output out.jsonl", "one policy"),
        (SMALL, "--output ./trace.csv", "different files"),
        (SMALL, "--report trace.csv", "different files"),
        (SMALL, "--report missing/page.html", "create the folder"),
        (SMALL, "--samples 1000000000", "at most"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(replay, text, options, message):
    out, err = replay(text, options, status=78)
    assert message in err and err.count("\n") == 1 and not out
    assert [path.name for path in Path().iterdir()] == ["trace.csv"]
    assert Path("trace.csv").read_text() == text


def test_the_command_line_wins_over_the_configuration(replay):
    Path("c.yaml").write_text("policy: [always-offload]\ncost_offload: 0.5\noutput: out.jsonl\n")
    replay(SMALL, "--config c.yaml --cost-offload 0.25")
    assert {line["cost"] for line in results(Path("out.jsonl").read_text())} == {0.25}


def test_the_agents_own_configuration_lends_its_prices_but_not_its_output(replay):
    Path("agent.yaml").write_text(
        "model: fashion-small\npositive: coat\npolicy: always-offload\noutput: live.jsonl\n"
        "cost_fn: 20\ncost_offload: 0.01\ncost_per_mb: 2\nlimit: 1\nbudget: 1/day\n"
    )
    out, err = replay(SMALL, "--config agent.yaml")
    assert [line["cost"] for line in results(out)] == [0.1, 0.2, 0.3, 0.4]
    assert "a miss 20" in err
    assert not Path("live.jsonl").exists()


@pytest.mark.parametrize("policy", ["hi-bayes", "hi-lcb-2d", "hedge-hi-restart"])
def test_a_policy_sees_nothing_of_the_rows_that_it_keeps(replay, policy):
    level, right = calibrated(3000)
    prediction, cost = level % 7, np.full(3000, 0.4)

    def offloads(right, cost):
        columns = level, prediction, np.where(right, prediction, prediction + 1), cost
        text = as_text("score,prediction,label,cost", *columns)
        lines = results(replay(text, f"--policy {policy} --seed 1").out)
        return np.array([line["decided_by"] == "server" for line in lines])

    sent = offloads(right, cost)
    assert 0 < sent.mean() < 1
    assert (offloads(np.where(sent, right, 1 - right), np.where(sent, cost, 0)) == sent).all()


@pytest.mark.parametrize("seed", range(6))
def test_no_thresholds_beat_the_offline_optimum(seed):
    draw, binary = np.random.default_rng(seed), seed % 2 == 0
    level = 51 * draw.integers(6, size=60)
    truth = (draw.random(60) < level / 256).astype(float)
    trace = Trace(level, truth, draw.uniform(0, 0.5, 60), None if binary else np.zeros(60, int))
    costs = Costs.for_binary(0.7, 1) if binary else Costs.for_many_classes()
    choices = itertools.combinations_with_replacement([0, 0.1, 0.3, 0.5, 0.7, 0.9, 1], 1 + binary)
    rivals = (play(make_policy("fixed", costs, thresholds=each), trace) for each in choices)
    best = min(run.total_cost for run in rivals)
    assert play(OfflineOptimal(costs, trace), trace).total_cost == pytest.approx(best)


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ("--budget 2/day", "1100 0000"),
        ("--budget 1/day --hours 48", "1000 1000"),
        ("--budget 93/month", "1110 0000"),
        ("--budget 40kB/day", "1100 0000"),
        ("--budget 2/hour --budget 36/day --hours 2", "1100 1000"),
        ("--budget 0/day", "0000 0000"),
    ],
)
def test_a_budget_is_renewed_each_period_and_refused_offloads_fall_back(replay, options, sent):
    out, err = replay("score,label\n" + "9,1\n" * 8, "--policy always-offload " + options)
    ways = {"1": ("server", "always"), "0": ("fallback", "budget")}
    expected = [ways[each] for each in sent.replace(" ", "")]
    assert [(line["decided_by"], line["reason"]) for line in results(out)] == expected
    assert options.split(" --hours")[0] in err


def test_every_policy_keeps_to_a_budget_and_pacing_beats_first_come(replay):
    text = as_text("score,label", *calibrated(3000))
    out = replay(text, "--policy hi-bayes,hil-f --cost-offload 0.02 --budget 300/day --seed 1").out
    names = "offline-optimal", "hi-bayes", "hil-f", "always-offload"
    assert all(200 < int(figures(out, name)[0]) <= 300 for name in names)
    optimum, paced, _, first_come = (float(figures(out, name)[4]) for name in names)
    assert max(optimum, paced) < 0.85 * first_come


@pytest.mark.parametrize(
    ("text", "options", "errors"),
    [
        ("score,label,true_label\n9,0,1\n9,1,0\n9,1,0\n9,1,\n", "", (["1", "2"], ["2", "0"])),
        (
            "\ufeffScore;Label;True_Label\r\n9;0,0;Cat\r\n9;1;dog\r\n9;1;dog \r\n9;1;NA\r\n",
            "--positive cat",
            (["1", "2"], ["2", "0"]),
        ),
        (
            "score,prediction,label,true_label\n9,a,b,a\n9,a,b,c\n9,a,b,b\n9,a,b,\n",
            "",
            (["2"], ["3"]),
        ),
    ],
)
def test_true_labels_score_the_server_too(replay, text, options, errors):
    out = replay(text, "--policy always-offload,always-local " + options).out
    assert (figures(out, "always-offload")[2:-3], figures(out, "always-local")[2:-3]) == errors
    assert "scored by the true ones" in out and "expected values" not in out


def test_true_labels_teach_nothing(replay):
    level, label = calibrated(500)
    plain = replay(as_text("score,label", level, label), "--seed 1").out
    text = as_text("score,label,true_label", level, label, 1 - label)
    assert replay(text, "--seed 1").out == plain


def test_the_thresholds_in_the_summary_repeat_the_optimum(replay):
    text = as_text("score,label", *calibrated(5000))
    out, err = replay(text, "--policy offline-optimal")
    thresholds = re.search("--thresholds .*", err).group()
    assert replay(text, f"--policy fixed {thresholds}").out == out


def test_the_report_is_self_contained_and_shows_names_as_text(tmp_path, capfd):
    trace, report = tmp_path / "<i>day & night.csv", tmp_path / "page.html"
    trace.write_text(as_text("score,label", *calibrated(300)))
    assert main(["replay", str(trace), "--policy", "hi-lcb-2d,h2t2", "--report", str(report)]) == 0
    page = report.read_text()
    assert page.count("<svg") == 6
    assert "&lt;i&gt;day &amp; night" in page and "<i>" not in page
    assert not re.search(r'(src|href)="[^#]|url\([^#]|<script', page)
    assert " ".join(figures(capfd.readouterr().out, "h2t2")) in re.sub("(<[^>]*>)+", " ", page)


def test_a_terminal_gets_no_result_lines_and_no_heavy_library_loads(tmp_path):
    (tmp_path / "trace.csv").write_text(SMALL)
    heavy = {"ai_edge_litert", "tflite_runtime", "PIL", "matplotlib", "requests"}
    code = f"{RUN_REPLAY}; print('loaded', sorted({heavy} & set(sys.modules)))"
    screen, terminal = pty.openpty()
    try:
        command = [sys.executable, "-c", code, tmp_path / "trace.csv"]
        subprocess.run(command, stdout=terminal, check=True)
        assert os.read(screen, 1000).startswith(b"loaded []")
    finally:
        os.close(screen)
        os.close(terminal)


def test_a_reader_that_leaves_ends_the_replay_quietly(tmp_path):
    (tmp_path / "trace.csv").write_text(SMALL)
    command = [sys.executable, "-c", RUN_REPLAY, tmp_path / "trace.csv", "--samples", "50000"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_an_experiment_is_redrawn_from_the_bundled_models(tmp_path):
    script = Path(__file__).parents[2] / "scripts" / "reproduce.py"
    options = ["--only", "lcb-2", "--samples", "1000", "--csv", "numbers.csv", "--output", "."]
    subprocess.run([sys.executable, script, *options], cwd=tmp_path, check=True)
    with Image.open(tmp_path / "lcb-2-samples.png") as plot:
        assert plot.width > 600
    rows = [line.split(",") for line in (tmp_path / "numbers.csv").read_text().splitlines()]
    cost = {row[2]: float(row[-3]) for row in rows if row[1] == "coats"}
    assert cost["offline-optimal"] <= cost["always-local"] < cost["always-offload"]
