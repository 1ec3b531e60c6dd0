import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

import msgspec
import pytest
import requests
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families

from edge_agent import Agent, ConfigError
from edge_agent.cli import main
from edge_agent.outputs import recent
from edge_agent.pipeline import archive
from edge_agent.status import listener
from support.agents import picture
from support.mock_server import MockServer, refusing_url, reply
from support.outcomes import classify_clothes, outcome
from support.sampling import picture as jpeg
from support.waiting import wait_until


def status_command(capsys, *arguments):
    code = main(["status", *map(str, arguments)])
    return code, *capsys.readouterr()


def series(url):
    families = text_string_to_metric_families(requests.get(f"{url}/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    return {
        (s.name.removeprefix("edge_agent_"), *sorted(s.labels.values())): s.value for s in samples
    }


def test_every_view_gives_the_same_figures(listening, coat_server, tmp_path, capsys):
    folder = tmp_path / ("long" * 40)
    agent, url = listening(server=coat_server, state_dir=folder, budget="1000/day")
    results = classify_clothes(agent, 120)
    offloads = sum(result.decided_by == "server" for result in results)

    served = requests.get(f"{url}/status").json()
    live = json.loads(status_command(capsys, "--state-dir", folder, "--json")[1])
    metrics = series(url)
    assert "running" in status_command(capsys, "--state-dir", folder)[1]
    agent.close()
    saved = json.loads(status_command(capsys, "--state-dir", folder, "--json")[1])

    assert served.keys() == live.keys() == saved.keys()
    assert (served["live"], live["live"], saved["live"]) == (True, True, False)
    for key in ("samples", "offloads", "cost", "disagreement", "recent"):
        assert served[key] == live[key] == saved[key]
    assert (served["samples"], served["offloads"]) == (120, offloads) and offloads
    assert served["cost"]["always_offload"] == pytest.approx(12)
    assert served["recent"][0]["id"] == results[-1].id
    assert metrics["samples_total",] == 120
    assert metrics["answers_total", "server"] == offloads
    assert metrics["budget_left", "day", "offloads"] == 1000 - offloads
    assert metrics["link_state", "up"] == metrics["source_up",] == 1
    assert served["problems"] == [] and metrics["problems",] == 0
    assert metrics["cost", "agent", "high"] == served["cost"]["so_far"]["high"]
    assert not any(word in str(metrics) for word in ("coat", "draw-"))
    text = status_command(capsys, "--state-dir", folder)[1]
    assert "s ago" in text and f"{offloads} by the server" in text and "false alarms" in text
    assert not (folder / "status.sock").exists()


def test_counts_are_for_life_and_survive_another_policy(listening, coat_server, tmp_path):
    first, _ = listening(server=coat_server, state_dir=tmp_path, policy="always-offload")
    classify_clothes(first, 10)
    first.close()
    second, _ = listening(state_dir=tmp_path)
    classify_clothes(second, 5)
    status = second.status()
    assert (status["samples"], status["offloads"]) == (15, 10)
    assert status["cost"]["always_offload"] == pytest.approx(1.5)
    assert status["disagreement"]["among"] == status["disagreement"]["unchecked"] == 5


def test_the_command_needs_no_runtime_writes_nothing_and_keeps_names_inert(tmp_path):
    folder = tmp_path / "state"
    with Agent(model="fashion-small", policy="always-local", state_dir=folder) as agent:
        agent.classify(Image.new("L", (28, 28)), "\x1b[2Jname\n")
    with socket.socket(socket.AF_UNIX) as stale:  # As kill -9 leaves it.
        stale.bind(str(folder / "status.sock"))
    (tmp_path / "agent.yaml").write_text("state_dir: state\nmodel: gone.tflite\n")
    before = {path: path.stat().st_mtime_ns for path in folder.iterdir()}
    script = (
        "import sys; from edge_agent.cli import main; code = main(sys.argv[1:]); "
        "assert not {'ai_edge_litert', 'tflite_runtime', 'PIL'} & set(sys.modules); sys.exit(code)"
    )
    command = [sys.executable, "-c", script, "status", "--config", tmp_path / "agent.yaml"]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "figures saved" in text and "\\x1b[2Jname\\n" in text and "\x1b" not in text
    assert {path: path.stat().st_mtime_ns for path in folder.iterdir()} == before


def test_a_folder_without_a_status_is_explained(tmp_path, capsys):
    (tmp_path / "empty").mkdir()
    (tmp_path / "state.json").write_text('{"format": 1, "cr')
    for arguments, words in [
        ((), "--state-dir"),
        (("--state-dir", tmp_path / "missing"), "No such file"),
        (("--state-dir", tmp_path / "state.json"), "Not a directory"),
        (("--state-dir", tmp_path / "empty"), "no status yet"),
        (("--state-dir", tmp_path), "damaged"),
    ]:
        code, out, error = status_command(capsys, *arguments)
        assert (code, out, error.count("\n")) == (78, "", 1) and words in error
    assert not (tmp_path / "missing").exists()


def test_a_token_guards_every_path(listening, monkeypatch, caplog):
    monkeypatch.setenv("EDGE_TOKEN", "s3cret")
    _, url = listening()
    for path in ("/", "/status", "/metrics", "/history", "/labels"):
        assert requests.get(url + path).status_code == 401
        assert requests.get(url + path, headers={"Authorization": "Bearer no"}).status_code == 401
        reply = requests.get(url + path, headers={"Authorization": "Bearer s3cret", "Host": "pi"})
        assert reply.status_code == 200 and "s3cret" not in reply.text + caplog.text


def test_off_loopback_only_the_pages_own_token_opens_it(listening, monkeypatch, tmp_path):
    monkeypatch.setenv("EDGE_TOKEN", "for-the-server")
    (token_file := tmp_path / "page-token").write_text("for-the-server")
    for options in ({}, {"page_token_file": token_file}):
        with pytest.raises(ConfigError, match="not the server's"):
            listening(listen="0.0.0.0:0", **options)
    token_file.write_text("for-the-page")
    _, url = listening(listen="0.0.0.0:0", page_token_file=token_file)
    url = url.replace("0.0.0.0", "127.0.0.1") + "/status"
    for token, code in (("for-the-server", 401), ("for-the-page", 200)):
        assert requests.get(url, headers={"Authorization": f"Bearer {token}"}).status_code == code


def test_without_a_token_only_loopback_names_are_served(listening):
    _, url = listening(listen="0")
    assert urlsplit(url).hostname == "127.0.0.1"
    for host, code in [
        ("localhost:80", 200),
        ("[::1]:80", 200),
        ("127.0.0.1", 200),
        ("site.example:80", 403),
        ("127.0.0.1.site.example", 403),
    ]:
        assert requests.get(f"{url}/status", headers={"Host": host}).status_code == code
    assert requests.get(f"{url}/page.js").status_code == 404


def test_unusable_addresses_are_refused(listening):
    _, url = listening()
    for address, words in [
        (urlsplit(url).netloc, "port is in use"),
        ("0.0.0.0:0", "EDGE_PAGE_TOKEN"),
        ("[::]:0", "EDGE_PAGE_TOKEN"),
        ("localhost", "HOST:PORT"),
        ("127.0.0.1:70000", "HOST:PORT"),
    ]:
        with pytest.raises(ConfigError, match=words):
            listening(listen=address)


def test_slow_clients_stall_nothing(listening):
    agent, url = listening()
    with ExitStack() as clients:
        for _ in range(3 * listener.MAX_CONNECTIONS):
            client = socket.create_connection(("127.0.0.1", urlsplit(url).port))
            clients.enter_context(client).sendall(b"GET /status HT")
        classify_clothes(agent, 3)
        assert requests.get(f"{url}/status", timeout=8).json()["samples"] == 3
    with pytest.raises(requests.ConnectionError):
        requests.get(url, headers={"Cookie": "x" * 40_000})
    agent.close()
    with pytest.raises(requests.ConnectionError):
        requests.get(url)


@pytest.mark.parametrize(
    "start", [b"", b"GET /sta", b"POST /corrections HTTP/1.1\r\nContent-Length: 9\r\n\r\n{"]
)
def test_a_request_that_never_ends_is_cut_off_quietly(listening, monkeypatch, caplog, start):
    monkeypatch.setattr(listener, "PATIENCE_S", 0.1)
    agent, url = listening()
    with socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=60) as client:
        client.sendall(start)
        assert client.recv(100) == b""
    agent.close()
    assert "ERROR" not in caplog.text


def test_without_listen_no_web_library_is_loaded():
    script = (
        "import sys, edge_agent, edge_agent.commands.check; "
        "edge_agent.Agent(model='fashion-small', policy='always-local').status(); "
        "assert not {'starlette', 'uvicorn', 'anyio', 'prometheus_client'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_lost_results_are_a_problem_in_every_view(listening, tmp_path, capsys):
    agent, url = listening(output="/dev/full", state_dir=tmp_path)
    agent.classify(picture())
    (problem,) = requests.get(f"{url}/status").json()["problems"]
    assert problem["problem"] == "results" and "No space left" in problem["message"]
    metrics = series(url)
    assert metrics["problems",] == 1 and metrics["problem_age_seconds", "results"] >= 0
    assert problem["message"] in status_command(capsys, "--state-dir", tmp_path)[1]


def test_a_piped_camera_loses_nothing_to_fps_and_is_missed_when_it_stalls(
    listening, hasty_camera_watch, tmp_path
):
    os.mkfifo(pipe := tmp_path / "camera")
    agent, url = listening(source=str(pipe), fps=5)
    threading.Thread(target=agent.run).start()
    with pipe.open("wb", buffering=0) as camera:
        camera.write(jpeg() * 20)
        wait_until(lambda: agent.status()["samples"] and agent.status()["problems"])
        status = agent.status()
        assert series(url)["source_up",] == 0
    assert status["samples"] < 20 and status["dropped_frames"] == 0
    assert status["source"]["state"] == "down" and str(pipe) in status["source"]["problem"]


def test_the_links_state_is_as_old_as_the_last_exchange(listening):
    with MockServer() as server:
        agent, _ = listening(server=server.url, policy="always-offload", deadline=60)
        assert agent.status()["link"]["age_s"] is None
        for respond, state in [(reply(), "up"), *[(reply(status=500), "failing")] * 2]:
            server.respond = respond
            agent.classify(picture())
            status = agent.status()
            assert (status["link"]["state"], status["link"]["age_s"]) == (state, 0)
            assert [each["problem"] for each in status["problems"]] == ["link"] * (state != "up")
            wait_until(lambda: agent.status()["link"]["age_s"] > 0)


@pytest.mark.parametrize(("cap", "period_s"), [("3/hour", 3600), ("12kB/day", 86_400)])
def test_a_spent_budget_says_what_it_kept_local_and_when_it_resumes(
    listening, coat_server, cap, period_s
):
    agent, _ = listening(server=coat_server, policy="always-offload", budget=cap)
    assert agent.status()["budget"][0]["resumes_in_s"] == 0
    kept = sum(result.reason == "budget" for result in classify_clothes(agent, 20))
    status = agent.status()
    assert status["kept_local_by_budget"] == kept > 0 and status["problems"] == []
    assert status["budget"][0]["resumes_in_s"] == pytest.approx(period_s, rel=0.05)


def test_waiting_samples_are_shown_and_only_new_drops_are_a_problem(
    listening, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(archive, "TICK_S", 0.02)
    options = {"policy": "always-offload", "state_dir": tmp_path, "deadline": 60}
    with refusing_url() as nowhere:
        agent, url = listening(server=nowhere, **options)
        classify_clothes(agent, 2)
        assert series(url)["waiting_samples",] == 2
        agent.close()
    with MockServer(reply({"label": "coat"}), script=[reply(status=400)]) as server:
        agent, url = listening(server=server.url, **options)
        wait_until(lambda: agent.status()["waiting"] == 0)
        metrics = series(url)
        assert metrics["late_answers_total",] == metrics["dropped_waiting_total",] == 1
        assert [each["problem"] for each in agent.status()["problems"]] == ["waiting"]
        text = status_command(capsys, "--state-dir", tmp_path)[1]
        assert "1 answered late, at a cost of 0.1; 1 dropped" in text
        agent.close()
        assert listening(server=server.url, **options)[0].status()["problems"] == []


def test_a_history_that_cannot_be_written_is_a_problem(listening, tmp_path):
    (tmp_path / "history.sqlite").mkdir()
    (problem,) = listening(state_dir=tmp_path)[0].status()["problems"]
    assert problem["problem"] == "history" and "history.sqlite" in problem["message"]


def test_a_program_corrects_and_undoes_and_is_told_its_mistakes(listening):
    agent, url = listening(learn=True)
    first = agent.classify(picture(), "a").label
    other = {"coat": "other", "other": "coat"}[first]

    def post(body):  # With the content type that `curl -d` gives.
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        reply = requests.post(f"{url}/corrections", body, headers=headers)
        return reply.status_code, reply.json()

    code, entry = post(json.dumps({"id": "a", "label": other}))
    assert (code, entry["label"], entry["was"], entry["decided_by"]) == (
        200,
        other,
        first,
        "person",
    )
    assert requests.get(f"{url}/history").json() == [entry]
    assert (
        post(json.dumps({"id": "a", "label": None, "entry": entry["entry"]}))[1]["label"] == first
    )
    for body, expected in [
        ('{"id": "b", "label": "coat"}', 404),
        ('{"id": "a", "label": ""}', 400),
        ('{"id": "a"}', 400),
        ('{"id": "a", "label": "coat", "entry": 99999999999999999999}', 400),
        ("id=a&label=coat", 400),
        (b'{"id": "\xff", "label": "coat"}', 400),
    ]:
        code, refusal = post(body)
        assert code == expected and refusal["error"]
    assert requests.get(f"{url}/history?limit=-1").status_code == 400
    assert requests.get(f"{url}/corrections").status_code == 405


def test_a_correction_needs_the_token_and_the_pages_own_origin(listening, monkeypatch):
    agent, url = listening()
    agent.classify(picture(), "a")

    def post(headers):
        body = {"id": "a", "label": "coat"}
        return requests.post(f"{url}/corrections", json=body, headers=headers).status_code

    for headers in (
        {"Origin": "http://site.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "same-site"},
        {"Content-Type": "text/plain"},
        {"Host": "site.example", "Origin": "http://site.example", "Sec-Fetch-Site": "same-origin"},
    ):
        assert post(headers) == 403
    assert agent.history() == [] and post({"Origin": url}) == 200

    monkeypatch.setenv("EDGE_PAGE_TOKEN", "s3cret")
    agent, url = listening()
    agent.classify(picture(), "a")
    assert post({}) == 401 and post({"Authorization": "Bearer s3cret"}) == 200


def test_pictures_are_held_within_a_bound_and_shrunk_only_on_request():
    kept = recent.Recent(None, pictures=True)
    for n in range(30):
        kept.write(outcome(n, payload=Image.new("RGB", (1920, 1080))))
    assert [result.id for result in kept.results(False)] == [str(n) for n in range(29, 17, -1)]
    assert "thumbnail" not in msgspec.to_builtins(kept.results(False)[0])
    for _ in range(2):
        thumbnails = [result.thumbnail for result in kept.results(True)]
        assert thumbnails[3:] == [None] * 9
        assert all(each.startswith("data:image/jpeg") for each in thumbnails[:3])
