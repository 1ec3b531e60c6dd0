"""What the commands print for a person: help, advice and summaries."""

import os
import pty
import re
import signal
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

from edge_agent import errors
from support.agents import run_agent, start_agent


def on_a_terminal(columns, *arguments):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    shown = b""
    with start_agent(*arguments, stdout=theirs, stderr=theirs), suppress(OSError):
        os.close(theirs)
        while block := os.read(ours, 65536):
            shown += block
    os.close(ours)
    return shown.decode()


def test_the_demos_summary_fits_and_says_when_the_policy_pays_off():
    shown = on_a_terminal(
        50, "--policy", "hi-lcb-2d", "--limit", 300, "--seed", 2, "--cost-offload", 0.15
    )
    summary = shown[shown.index("Demo finished") :]
    assert max(map(len, summary.splitlines())) <= 50
    words = " ".join(summary.split())
    assert "cost per sample" in words and "has not paid off yet" in words
    assert int(re.search(r"ahead after ([\d,]+) pictures", words)[1].replace(",", "")) > 300


def test_the_status_fits(tmp_path):
    run_agent("--limit", 50, "--state-dir", tmp_path, "--budget", "20/day")
    lines = on_a_terminal(60, "status", "--state-dir", tmp_path).splitlines()
    assert max(map(len, lines)) <= 60 and any(line.startswith("Budget") for line in lines)


def test_a_demo_that_is_cut_short_claims_nothing():
    with start_agent(stdout=subprocess.PIPE, stderr=subprocess.PIPE) as demo:
        demo.stdout.readline()
        demo.send_signal(signal.SIGINT)
        _, log = demo.communicate()
    assert demo.returncode == 0 and "Demo finished" not in log and "always-local" not in log


def test_the_help_starts_with_the_common_options():
    common = run_agent("--help").stdout.partition("common options:")[2].partition("\n\n")[0]
    assert {"--source", "--server", "--state-dir"} <= set(common.split())
    assert "--mqtt-ca-file" not in common


def test_the_advice_for_an_extra_fits_the_installation(tmp_path, monkeypatch):
    def advice():
        with pytest.raises(errors.ConfigError) as refusal:
            errors.import_extra("no_such_library", "heic", "this")
        return str(refusal.value)

    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert re.search(r"-m pip install -e '/.*\[heic\]'$", advice())
    monkeypatch.setattr(errors, "__file__", str(tmp_path / "edge_agent/errors.py"))
    assert advice().endswith("-m pip install 'edge-agent[heic]'")
    (tmp_path / "extras").write_text("camera,mqtt\n")
    assert "install.sh --extras camera,mqtt,heic" in advice()
