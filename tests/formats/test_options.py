import argparse
import dataclasses
from pathlib import Path

import pytest

from edge_agent import Agent, ConfigError, Costs
from edge_agent.config import Settings
from edge_agent.formats.escaping import mask_secrets
from edge_agent.formats.options import add_options, settings_from
from edge_agent.formats.text import read_text
from edge_agent.link.pricing import implication
from support.agents import ROWS


@pytest.fixture
def load(tmp_path):
    def load(text, *arguments, encoding="utf-8"):
        (tmp_path / "agent.yaml").write_bytes(text.encode(encoding))
        parser = argparse.ArgumentParser()
        add_options(parser, Settings)
        parsed = parser.parse_args(["--config", str(tmp_path / "agent.yaml"), *arguments])
        return settings_from(parsed, Settings)

    return load


def test_the_command_line_wins_and_zero_is_a_value(load):
    text = "policy: fixed\ncost_offload: 2\nwatch: yes\npositive: [a, b]\nlimit: 0\n"
    settings = load(text, "--cost-offload", "0", "--no-watch", "--positive", "c")
    assert (settings.policy, settings.cost_offload, settings.limit) == ("fixed", 0, 0)
    assert (settings.watch, settings.positive) == (False, ("c",))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_as_people_type_it(load, encoding):
    text = "---\r\n# mine\r\nCost-FN: 1e-3\r\npositive: défaut\r\npolicy: Hedge-HI\r\nserver:\r\n"
    expected = Settings(cost_fn=0.001, positive=("défaut",), policy="hedge-hi")
    assert load(text, encoding=encoding) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["°C\n", "±5%", "€5\nµm\n", "§", "café\n\0\0\0", "\n"])
def test_short_text_is_never_misread(tmp_path, text, encoding):
    (tmp_path / "file").write_bytes(text.encode(encoding))
    assert read_text(tmp_path / "file", "file") == text.rstrip("\0")


def test_names_that_yaml_would_turn_into_something_else_stay_names(load):
    settings = load("positive: [no, 007, 1.50]\nlabel_map: {on: off}\nmean: 1, 2, 3\n")
    assert (settings.positive, settings.label_map) == (("no", "007", "1.50"), {"on": "off"})
    assert settings.mean == (1, 2, 3)
    assert load('positive: "null"\nserver: null') == Settings(positive=("null",))


def test_paths_are_relative_to_the_file(load, tmp_path):
    (tmp_path / "photos").mkdir()
    settings = load("source: photos\nmodel: mobilenet-v2\nstate_dir: state\noutput: /tmp/out\n")
    assert (settings.source, settings.model) == (str(tmp_path / "photos"), "mobilenet-v2")
    assert (settings.state_dir, settings.output) == (tmp_path / "state", Path("/tmp/out"))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("polcy: fixed", "did you mean policy"),
        ("policy: best", "policy cannot be best: give one of"),
        ("deadline: soon", "deadline cannot be soon: give a number, above 0"),
        ("deadline: 0", "above 0"),
        ("cost_fp: -1", "at least 0"),
        ("cost_fp: .nan", "cost_fp"),
        ("fps: inf", "fps"),
        ("limit: 2.5", "a whole number"),
        ("watch: maybe", "true or false"),
        ("server: [a, b]", "server"),
        ("model: {path: x}", "model"),
        ("limit: 1\nLimit: 2", "set twice"),
        ("policy:fixed", "a space after each colon"),
        ("a: b\n\tsource: rtsp://me:hunter2@camera", "line 2"),
        ("source: [rtsp://me:hunter2@camera]", "source"),
        ("deadline: rtsp://me:hunter2@camera", "deadline"),
    ],
)
def test_a_mistake_gets_one_line_with_the_remedy(load, text, words):
    with pytest.raises(ConfigError, match=words) as refusal:
        load(text)
    assert "\n" not in str(refusal.value) and "hunter2" not in str(refusal.value)


def test_every_setting_refuses_or_accepts_odd_values_without_a_crash(load):
    for field in dataclasses.fields(Settings):
        for value in (
            "[]",
            "{}",
            "[[1]]",
            "{a: [b]}",
            "-0",
            "9" * 400,
            "~nobody-here/x",
            '"\\0"',
            "²",
        ):
            try:
                load(f"{field.name}: {value}")
            except ConfigError as error:
                assert field.name in str(error)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"cost_error": 1}, "--cost-fp and --cost-fn"),
        ({"model": "mobilenet-v2", "cost_fn": 1}, "--cost-error"),
        ({"cost_fn": 20}, "--cost-offload"),
        ({"cost_offload": "server", "cost_per_mb": 1}, "cannot be mixed"),
        ({"server": "myserver:8000"}, "http://"),
        ({"server": "http://localhost:port"}, "http://"),
        ({"ca_file": __file__}, "PEM"),
        ({"token_file": "/nonexistent"}, "token file"),
        ({"region": [0.5, 0, 0.2, 1]}, "left, top"),
        ({"model": "breast-cancer-logistic", "source": ROWS, "record": ROWS}, "different files"),
        ({"model": "mobilenet-v2", "positive": "Shih-Tzu, beagle"}, "several classes"),
        ({"policy": "fixed"}, "--thresholds"),
    ],
)
def test_settings_that_do_not_fit_together(options, words):
    with pytest.raises(ConfigError, match=words):
        Agent(
            **{"model": "fashion-small", "server": "http://127.0.0.1:9", "budget": "0/day"}
            | options
        )


def test_prices_are_put_in_words():
    assert "a miss is more than 6% likely" in implication(Costs.for_binary(1, 5), 0.3)
    assert "an error is more than 30% likely" in implication(Costs.for_many_classes(), 0.3)
    assert "never pays" in implication(Costs.for_binary(), 0.5)
    assert "never pays" in implication(Costs.for_binary(0, 0), 0)


@pytest.mark.parametrize(
    "url",
    ["rtsp://me:hunter2@cam/1", "mqtt://me:a@hunter2/x@host", "http://cam/video?pwd=hunter2"],
)
def test_passwords_in_urls_are_masked(url):
    assert "hunter2" not in mask_secrets(f"cannot open {url}: refused")
