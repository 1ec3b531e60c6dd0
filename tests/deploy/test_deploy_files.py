"""Quick checks. scripts/check_systemd runs the installer and the units for real."""

import dataclasses
import re
import subprocess
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from edge_agent.agent import STOP_GRACE_S
from edge_agent.config import Settings
from edge_agent.errors import EXIT_BAD_CONFIGURATION
from edge_agent.formats.options import load_settings
from edge_agent.link.budget import parse_cap
from edge_agent.pipeline.local_model import LocalModel
from server_stub.config import ServerSettings
from server_stub.serving import DRAIN_TIMEOUT_S

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def switched_on(name, folder):
    path = folder / name
    path.write_text(re.sub(r"^#(?=\w)", "", (DEPLOY / name).read_text(), flags=re.MULTILINE))
    return path


def installer(function, *arguments):
    command = ["bash", "-c", 'source "$1" && "${@:2}"', "test", DEPLOY / "install.sh", function]
    return subprocess.run([*command, *arguments], capture_output=True, text=True)


def test_the_examples_expose_and_send_nothing():
    agent = load_settings(Settings, {}, DEPLOY / "agent.yaml")
    assert not (agent.offloads or agent.listen or agent.mqtt)
    assert load_settings(ServerSettings, {}, DEPLOY / "server.yaml").host == "127.0.0.1"


def test_the_agent_example_works_with_everything_switched_on(tmp_path):
    (tmp_path / "labels.txt").write_text(
        "\n".join(["tabby", "tiger cat", "Egyptian cat", *(f"class {n}" for n in range(997))])
    )
    settings = load_settings(Settings, {}, switched_on("agent.yaml", tmp_path))
    assert len([parse_cap(cap) for cap in settings.budget]) == 2
    # The example's scaling is for a model that lacks its own.
    assert (
        LocalModel(dataclasses.replace(settings, mean=(), std=())).pricing.costs.false_negative == 5
    )


def test_the_examples_classes_are_the_bundled_models(tmp_path):
    positive = load_settings(Settings, {}, switched_on("agent.yaml", tmp_path)).positive
    settings = load_settings(Settings, {"positive": positive}, DEPLOY / "agent.yaml")
    assert len(LocalModel(settings).task.positive_labels) == 3


def test_the_server_example_loads_with_everything_switched_on(tmp_path):
    settings = load_settings(ServerSettings, {}, switched_on("server.yaml", tmp_path))
    assert (settings.host, settings.tls_cert) == ("0.0.0.0", tmp_path / "server.pem")


@pytest.mark.parametrize(
    ("part", "grace_s"), [("agent", STOP_GRACE_S), ("server", DRAIN_TIMEOUT_S)]
)
def test_the_units_agree_with_the_programs(part, grace_s):
    text = (DEPLOY / f"edge-{part}.service").read_text()
    unit = dict(re.findall(r"^(\w+)=(.*)", text, flags=re.MULTILINE))
    assert int(unit["TimeoutStopSec"]) >= grace_s + 5
    assert int(unit["RestartPreventExitStatus"]) == EXIT_BAD_CONFIGURATION


@pytest.mark.parametrize(
    ("system", "refusal"),
    [
        ("arm64 aarch64 11", None),
        ("arm64 aarch64 13", None),
        ("armhf armv7l 11", None),
        ("armhf aarch64 11", None),
        ("armhf armv7l 13", "32-bit Python 3.13"),
        ("armhf aarch64 13", "32-bit Python 3.13"),
        ("armhf armv6l 11", "Pi 1 or Zero"),
        ("arm64 aarch64 9", "Python 3.11 or later"),
        ("i386 x86_64 11", "i386"),
    ],
)
def test_the_installer_refuses_systems_without_a_runtime(system, refusal):
    run = installer("require_runtime", *system.split())
    assert run.returncode == bool(refusal)
    assert (refusal or "") in run.stderr


def test_the_installer_knows_the_projects_extras():
    extras = ",".join(PROJECT["optional-dependencies"].keys() - {"test", "lint"})
    assert installer("require_extras", extras).returncode == 0
    assert "no extra called camra" in installer("require_extras", "mqtt,camra").stderr


@pytest.mark.parametrize("machine", ["armv7l", "armv8l"])
def test_32_bit_arm_gets_the_older_runtime_and_numpy_1(machine):
    needed = [
        requirement
        for requirement in map(Requirement, PROJECT["dependencies"])
        if not requirement.marker or requirement.marker.evaluate({"platform_machine": machine})
    ]
    assert {r.name for r in needed} & {"tflite-runtime", "ai-edge-litert"} == {"tflite-runtime"}
    assert not all("2.0" in r.specifier for r in needed if r.name == "numpy")
