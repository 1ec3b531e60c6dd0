"""Slips in a set-up, and a full disk, must damage nothing and must not pass unseen."""

import json
import os
import resource
import shutil
import subprocess

import pytest

from edge_agent import Agent, ConfigError
from edge_agent.model.bundled import MODELS
from support.agents import COMMAND, ROWS, clothes, fill_folder, run_agent, start_agent
from support.mock_server import MockServer, reply
from support.waiting import wait_until

LOCAL_ROWS = ["--model", "breast-cancer-logistic", "--policy", "always-local", "--source"]


@pytest.mark.parametrize("option", ["output", "record"])
@pytest.mark.parametrize(
    "name", ["m.tflite", "link", "labels", "agent.yaml", "in/0000.png", "s/state.json"]
)
def test_an_output_that_is_an_input_is_refused(tmp_path, option, name):
    shutil.copy(MODELS / "fashion-small/model.tflite", tmp_path / "m.tflite")
    (tmp_path / "labels").write_text("other\ncoat\n")
    os.link(tmp_path / "labels", tmp_path / "link")
    fill_folder(tmp_path / "in", 1)
    settings = "model: m.tflite\nlabels: labels\nsource: in\npolicy: always-local\nstate_dir: s"
    (config := tmp_path / "agent.yaml").write_text(settings)
    with Agent(config) as agent:
        agent.run()
    before = (tmp_path / name).read_bytes()
    with pytest.raises(ConfigError, match=f"give --{option}"):
        Agent(config, **{option: tmp_path / name})
    assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("text", ["", "# model: birds.tflite\n"])
def test_an_empty_configuration_is_refused(tmp_path, text):
    (tmp_path / "agent.yaml").write_text(text)
    done = run_agent("--config", tmp_path / "agent.yaml")
    assert done.returncode == 78 and "holds no settings" in done.stderr


@pytest.mark.parametrize("model", ["fashion-small", "fashion-large"])
def test_the_demo_keeps_to_a_state_of_its_own(tmp_path, model):
    local = ["--policy", "always-local", "--limit", 2, "--state-dir"]
    source = fill_folder(tmp_path / "in", 2)
    run_agent("--model", model, "--source", source, *local, real := tmp_path / "real")
    before = {path: path.read_bytes() for path in real.iterdir()}
    assert run_agent(*local, real).returncode == 78
    assert {path: path.read_bytes() for path in real.iterdir()} == before
    assert [run_agent(*local, tmp_path / "demo").returncode for _ in range(2)] == [0, 0]


def test_an_option_of_another_policy_is_refused_unless_the_file_is_overridden(tmp_path):
    for option in ({"thresholds": 0.8}, {"alpha": 1}, {"tau": 9}):
        with pytest.raises(ConfigError, match="is for --policy"):
            Agent(model="fashion-small", policy="always-local", **option)
    (config := tmp_path / "agent.yaml").write_text("policy: fixed\nthresholds: 0.8")
    Agent(config, model="fashion-small", policy="always-local").close()


@pytest.mark.parametrize(("closing", "status", "lines"), [(">&-", 78, 1), ("2>&-", 0, 0)])
def test_a_closed_stream_gives_no_traceback(closing, status, lines):
    command = ["sh", "-c", f'"$@" {closing}', "sh", *COMMAND, *LOCAL_ROWS, ROWS]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("it is closed")) == (status, lines)
    assert "Traceback" not in done.stderr


def test_lost_trace_rows_are_counted_and_fail_the_run():
    done = run_agent(*LOCAL_ROWS, ROWS, "--limit", 5, "--record", "/dev/full")
    assert (done.returncode, len(done.results)) == (1, 5)
    assert "5 lost by the trace output" in done.stderr


def test_a_redirected_file_holds_whole_lines_after_its_disk_was_full(tmp_path):
    header, *rows = ROWS.read_text().splitlines(keepends=True)
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (path := tmp_path / "out").open("wb") as file:
        process = start_agent(*LOCAL_ROWS, "-", stdout=file, **pipes)
    with process:
        limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
        print(header + rows[0], file=process.stdin, flush=True)
        wait_until(lambda: path.stat().st_size)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (path.stat().st_size + 50, limits[1]))
        print(rows[1], file=process.stdin, flush=True)
        assert any("lines are lost" in line for line in process.stderr)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
        process.communicate(rows[2])
    ids = [json.loads(line)["id"] for line in path.read_bytes().splitlines()]
    assert ids == [row.partition(",")[0] for row in (rows[0], rows[2])]


@pytest.mark.parametrize(("name", "is_matched"), [(" Coat", True), ("jacket", False)])
def test_the_servers_spelling_is_matched_or_else_shown(tmp_path, name, is_matched):
    def answer(handler):
        is_coat = clothes()[1][int(handler.headers["X-Sample-Id"][:4])]
        reply({"label": name if is_coat else "other", "channel_cost": 0.1})(handler)

    options = ["--model", "fashion-small", "--policy", "always-offload", "--in-flight", 1]
    with MockServer(answer) as server:
        done = run_agent(*options, "--source", fill_folder(tmp_path, 40), "--server", server.url)
    coats = clothes()[1][:40].sum()
    assert sum(result["positive"] for result in done.results) == coats * is_matched
    assert (f"{coats} under names that the model lacks (jacket)" in done.stderr) != is_matched
