"""A researcher's policy, through replay, the experiments and the agent."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from edge_agent import Agent, ConfigError, Costs, make_policy, play, read_trace
from edge_agent.cli import main

CHECKOUT = Path(__file__).parents[1]
EXAMPLE = CHECKOUT / "examples/own_policy.py"
Greedy = runpy.run_path(str(EXAMPLE))["Greedy"]


@pytest.fixture
def trace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = (f"{level},{int(level % 7 * 40 < level)}\n" for level in range(256))
    Path("day.csv").write_text("score,label\n" + "".join(rows))
    return "day.csv"


def test_a_file_replays_as_its_object_does_and_its_name_stays_text(trace, capfd):
    shutil.copy(EXAMPLE, "_My <b> $a$.py")
    assert (
        main(
            [
                "replay",
                trace,
                "--policy",
                "_My <b> $a$.py:Greedy, FIXED",
                "--report",
                "r.html",
                "--thresholds",
                "1",
            ]
        )
        == 0
    )
    run = play(Greedy(Costs.for_binary(offload=0.3)), read_trace(trace))
    (row,) = (line for line in capfd.readouterr().out.splitlines() if line.startswith("_My"))
    assert row.split()[3] == str(run.offloads) != "0"
    page = Path("r.html").read_text()
    assert "<b>" not in page and "_My &lt;b&gt; $a$.py:Greedy</text>" in page


@pytest.mark.parametrize(
    ("code", "name", "message"),
    [
        ("", "absent.py:Mine", "there is no file"),
        ("", "mine.py", "FILE.py:NAME"),
        ("", "mine.py:Mine", "no class or function Mine"),
        ("\n1 / 0", "mine.py:Mine", "line 2: ZeroDivisionError"),
        ("def (", "mine.py:Mine", "SyntaxError"),
        ("def Mine(): ...", "mine.py:Mine", "must take the costs"),
        ("def Mine(costs): ...", "mine.py:Mine", "is not a policy"),
        ("from edge_agent import SimplePolicy as Mine", "mine.py:Mine", "define action, learn"),
    ],
)
def test_a_mistake_is_one_line(trace, capfd, code, name, message):
    Path("mine.py").write_text(code)
    assert main(["replay", trace, "--policy", name]) == 78
    error = capfd.readouterr().err
    assert message in error and error.count("\n") == 1


def test_the_agent_takes_a_file_a_class_a_function_or_an_object(tmp_path, coat_server):
    shutil.copy(EXAMPLE, tmp_path / "Mine.py")
    (config := tmp_path / "agent.yaml").write_text("policy: Mine.py:Greedy\ncost_offload: 0")
    options = {"model": "fashion-small", "server": coat_server, "state_dir": tmp_path / "state"}
    costs = Costs.for_binary(offload=0)
    for policy, name in [
        (None, "Mine.py:Greedy"),
        (Greedy, "Greedy"),
        (Greedy(costs), "Greedy"),
        (lambda costs, seed: make_policy("hi-lcb-2d", costs, seed=seed), "hi-lcb-2d"),
    ]:
        with Agent(config, policy=policy, **options) as agent:
            assert agent.classify(np.zeros((28, 28), np.uint8)).decided_by == "server"
            assert name in str(agent.status())
    with pytest.raises(ConfigError, match="this run's prices"):
        Agent(config, policy=Greedy(Costs.for_binary()), **options)


def test_the_experiments_add_it(trace, tmp_path):
    options = ["--only", "lcb-2", "--samples", "1000", "--csv", "numbers.txt", "--output", "."]
    command = [sys.executable, CHECKOUT / "scripts/reproduce.py", tmp_path, *options]
    subprocess.run([*command, "--policy", f"{EXAMPLE}:Greedy"], check=True)
    assert ",own_policy.py:Greedy," in Path("numbers.txt").read_text()
