import numpy as np
import pytest
from PIL import Image

from edge_agent.cli import main
from support.agents import clothes, fill_folder, picture
from support.mock_server import MockServer, refusing_url, reply
from support.servers import running_server

STEPS = [
    "configuration",
    "runtime",
    "model",
    "sample",
    "server",
    "token",
    "labels",
    "round trip",
    "cost",
]


@pytest.fixture
def run(tmp_path, capsys):
    def run(*arguments):
        source = fill_folder(tmp_path / "in", 1)
        given = ["--model", "fashion-small", "--source", source, "--deadline", 60, *arguments]
        return main(["check", *map(str, given)]), capsys.readouterr().out.splitlines()

    return run


def test_a_good_set_up_passes_every_step_and_shows_what_the_model_sees(run, tmp_path, monkeypatch):
    monkeypatch.setenv("EDGE_TOKEN", "s3cret")
    with running_server("--model", "fashion-large", "--cost-per-second", 0) as url:
        status, lines = run(
            "--server", url, "--save-input", tmp_path / "seen.png", "--state-dir", tmp_path / "s"
        )
        assert status == 0 and all(line.startswith("ok") for line in lines)
        assert list(dict.fromkeys(line[6:20].strip() for line in lines)) == STEPS
        np.testing.assert_array_equal(Image.open(tmp_path / "seen.png"), picture())
        assert not (tmp_path / "seen.png").stat().st_mode & 0o007
        assert not (tmp_path / "s").exists() and "s3cret" not in str(lines)
        monkeypatch.setenv("EDGE_TOKEN", "wrong")
        status, lines = run("--server", url)
    assert status == 78 and lines[-1].startswith("FAIL  token") and "EDGE_TOKEN" in lines[-1]


@pytest.mark.parametrize(
    ("arguments", "server", "step", "remedy"),
    [
        (["--deadline", "0"], {}, "configuration", "above 0"),
        (["--listen", "127.0.0.1:99999"], {}, "configuration", "HOST:PORT"),
        (["--mqtt", "ftp://broker"], {}, "configuration", "mqtt://HOST"),
        (["--state-dir", __file__], {}, "configuration", "a folder"),
        (["--model", "absent.tflite"], {}, "model", "mobilenet-v2"),
        (["--source", "absent"], {}, "sample", "give a file"),
        ([], {"respond": reply(b"<html>")}, "server", "captive portal"),
        ([], {"info": {"labels": ["other", "jacket"]}}, "labels", "--label-map"),
        ([], {"respond": reply({"label": "jacket"})}, "labels", "--label-map"),
        ([], {"respond": reply({"label": "coat"})}, "cost", "--cost-offload"),
    ],
)
def test_a_failure_names_its_step_and_remedy(run, arguments, server, step, remedy):
    with MockServer(**server) as mock:
        status, lines = run("--server", mock.url, *arguments)
    assert status == 78 and lines[-1].startswith(f"FAIL  {step}") and remedy in lines[-1]


def test_an_absent_server(run):
    with refusing_url() as url:
        status, lines = run("--server", url.replace("//", "//me:hunter2@"))
    assert status == 78 and "start edge-server" in lines[-1] and "hunter2" not in str(lines)


@pytest.mark.parametrize(
    ("price", "words"), [(0.6, "nothing would be"), (0, "everything would be")]
)
def test_prices_that_leave_no_choice_get_a_warning(run, price, words):
    with MockServer() as server:
        status, lines = run("--server", server.url, "--cost-offload", price)
    assert status == 0 and lines[-1].startswith("warn") and words in lines[-1]


def test_a_server_that_lists_nothing_must_know_a_likely_positive_by_name(run, tmp_path):
    fill_folder(tmp_path / "in", 30)
    with MockServer(reply({"label": "jacket"}), script=[reply({"label": "other"})] * 2) as server:
        status, lines = run("--server", server.url, "--cost-offload", 0.1)
    assert clothes()[1][int(server.posts[-1].headers["X-Sample-Id"][:4])]
    assert status == 78 and lines[-1].startswith("FAIL  labels") and "'jacket'" in lines[-1]
