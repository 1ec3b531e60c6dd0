"""Slow, greedy and numerous clients; a back end that fails or hangs; starting and stopping."""

import json
import select
import socket
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPResponse

import pytest
import requests

from edge_agent.formats.wire import MAX_BODY_BYTES
from server_stub.cli import main
from support.servers import TIMEOUT_S, metric, server_process
from support.waiting import wait_until

GATED_FUNCTION = """
import pathlib, sys, time

def classify(row):
    here = pathlib.Path(__file__).parent
    if "fail" in row:
        raise OSError("cannot reach https://me:hunter2@api.invalid/v1?key=hunter2")
    if "exit" in row:
        sys.exit(3)
    time.sleep(row.get("sleep", 0))
    while "hold" in row and not (here / "go").exists():
        (here / "holding").touch()
        time.sleep(0.01)
    return "done"
"""
POST = b"POST /v1/classify HTTP/1.1\r\n"


class Rig:
    """A server whose back end holds a request until the file `go` appears."""

    def __init__(self, server, folder, stack):
        self.server, self.url, self._folder, self._stack = server, server.url, folder, stack

    def send(self, content):
        connection = socket.create_connection(self.server.address, TIMEOUT_S)
        self._stack.enter_context(connection).sendall(content)
        return connection

    def post(self, **features):
        body = json.dumps({"features": features}).encode()
        return self.send(POST + b"Content-Length: %d\r\n\r\n%b" % (len(body), body))

    def hold(self):
        connection = self.post(hold=1)
        wait_until((self._folder / "holding").exists)
        return connection

    def release(self):
        (self._folder / "go").touch()


@pytest.fixture
def start(tmp_path):
    (tmp_path / "gated.py").write_text(GATED_FUNCTION)
    (config := tmp_path / "server.yaml").write_text("function: gated.py:classify")
    with ExitStack() as stack:

        def start(*arguments, env=None):
            server = stack.enter_context(server_process("--config", config, *arguments, env=env))
            stack.callback(lambda: "Traceback" not in server.log or pytest.fail(server.log))
            return Rig(server, tmp_path, stack)

        yield start


def reply(connection):
    with HTTPResponse(connection) as response:
        response.begin()
        assert (response.status == 503) == ("Retry-After" in response.headers)
        return response.status, json.load(response)


def has_spoken(connection, within_s=0):
    return bool(select.select([connection], [], [], within_s)[0])


def is_closed(connection):
    with suppress(ConnectionResetError):
        return connection.recv(1) == b""
    return True


def test_size_limits(start):
    rig = start("--client-timeout", 100)
    declared = rig.send(POST + b"Content-Length: %d\r\n\r\n" % (MAX_BODY_BYTES + 1))
    assert reply(declared) == (413, {"error": "the body is over the limit of 64 MB"})
    chunks = (bytes(1_000_000) for _ in range(65))
    assert requests.post(f"{rig.url}/v1/classify", chunks).status_code == 413
    assert reply(rig.send(POST + b"X: " + b"x" * 66_000))[0] == 431
    assert reply(rig.send(b"GET /healthz HTTP/1.1\r\n\r\n" * 100))[0] == 400

    almost = POST + b"Content-Length: %d\r\n\r\n" % MAX_BODY_BYTES + bytes(MAX_BODY_BYTES - 1)
    uploads = [rig.send(almost) for _ in range(4)]
    wait_until(lambda: metric(rig.url, "buffered_bytes") == 4 * (MAX_BODY_BYTES - 1))
    assert reply(rig.post())[0] == 503
    for upload in uploads:
        upload.close()
    wait_until(lambda: metric(rig.url, "buffered_bytes") == 0)
    assert reply(rig.post())[0] == 200


def test_slow_clients_are_dropped_and_slow_answers_are_not(start):
    rig = start("--client-timeout", 1)
    held = rig.hold()
    silent = rig.send(b"")
    stalled = rig.send(POST + b"Content-Length: 2000000\r\n\r\n" + bytes(1_000_000))
    refused = rig.send(b"POST /nowhere HTTP/1.1\r\nContent-Length: 9\r\n\r\n")
    blank = rig.send(b"GET /healthz HTTP/1.1\r\n\r\n")
    assert (reply(refused)[0], reply(blank)[0]) == (404, 200)
    blank.sendall(b"\r\n")
    trickling = [rig.send(POST + b"X: "), rig.send(POST + b"Content-Length: 9000\r\n\r\n")]
    while waiting := [connection for connection in trickling if not has_spoken(connection, 0.1)]:
        for connection in waiting:
            connection.sendall(b"x")
    assert [reply(connection)[0] for connection in (silent, stalled, *trickling)] == [408] * 4
    assert all(map(is_closed, (silent, stalled, refused, blank, *trickling)))
    rig.release()
    assert reply(held)[0] == 200


def test_the_quietest_connection_makes_way_but_never_a_busy_one(start):
    rig = start("--max-connections", 2, "--max-wait", 60, "--client-timeout", 100)
    held = rig.hold()
    silent = rig.send(b"")
    queued = rig.send(POST + b"Expect: 100-continue\r\nContent-Length: 15\r\n\r\n")
    assert reply(silent)[0] == 503
    assert has_spoken(queued, TIMEOUT_S)
    assert reply(rig.send(b""))[0] == 503
    queued.sendall(b'{"features":{}}')
    rig.release()
    assert (reply(held)[0], reply(queued)[0]) == (200, 200)


def test_a_long_queue_sheds_at_once_and_waiting_shows_in_the_cost(start):
    rig = start("--max-wait", 20, "--cost-per-request", 0, "--cost-per-second", 1)
    # After this the server expects each request to take at least 0.05 s, so at most 401 fit.
    assert reply(rig.post(sleep=0.5))[0] == 200
    rig.hold()
    waiting = [rig.post() for _ in range(410)]
    shed = 'refusals_total{status="503"}'
    wait_until(lambda: metric(rig.url, "queue_length") + metric(rig.url, shed) == 410)
    assert reply(rig.send(POST + b"Content-Length: 1000\r\n\r\n"))[0] == 503
    queued = metric(rig.url, "queue_length")
    assert 0 < queued <= 401
    assert not has_spoken(waiting[0], 0.2)
    rig.release()
    costs = [body["channel_cost"] for status, body in map(reply, waiting) if status == 200]
    assert len(costs) == queued
    assert min(costs) >= 0.2


def test_a_failing_function_spoils_only_its_request_and_leaks_nothing(start):
    rig = start()
    assert reply(rig.post(fail=1)) == (500, {"error": "the back end raised OSError"})
    assert reply(rig.post(exit=1)) == (500, {"error": "the back end raised SystemExit"})
    assert reply(rig.post())[1]["label"] == "done"
    assert "gated.py, line 7" in rig.server.log
    assert "hunter2" not in rig.server.log


@contextmanager
def systemd_socket(path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        channel.bind(str(path))
        channel.settimeout(TIMEOUT_S)
        yield channel


def test_a_hang_starves_the_watchdog_and_every_request_still_ends(start, tmp_path_factory):
    with systemd_socket(address := tmp_path_factory.mktemp("sd") / "notify") as systemd:
        env = {"NOTIFY_SOCKET": str(address), "WATCHDOG_USEC": "100000"}
        rig = start("--inference-timeout", 0.3, "--max-wait", 0.5, env=env)
        assert systemd.recv(200).startswith(b"READY=1")
        assert systemd.recv(200) == b"WATCHDOG=1"
        held = rig.hold()
        assert (reply(rig.post())[0], reply(held)[0]) == (503, 504)
        assert requests.get(f"{rig.url}/healthz").status_code == 503
        while has_spoken(systemd):
            systemd.recv(200)
        assert not has_spoken(systemd, 0.6)
        rig.release()
        assert systemd.recv(200) == b"WATCHDOG=1"
        assert requests.get(f"{rig.url}/healthz").status_code == 200


def test_sigterm_answers_the_requests_in_hand(start):
    rig = start("--max-wait", 60)
    connections = [rig.hold(), *(rig.post() for _ in range(5))]
    idle = rig.send(b"")
    wait_until(lambda: metric(rig.url, "queue_length") == 5)
    rig.server.process.terminate()
    assert is_closed(idle)
    rig.release()
    assert [reply(connection)[0] for connection in connections] == [200] * 6
    assert rig.server.process.wait(TIMEOUT_S) == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("", "give one of --model"),
        ("--model fashion-large --answers a.csv", "exclude each other"),
        ("--answers a.csv --mean 1", "--mean has no effect with --answers"),
        ("--model missing.tflite", "there is no model file"),
        ("--model fashion-large --host 0.0.0.0", "EDGE_TOKEN"),
        ("--model fashion-large --port BUSY", "the port is in use"),
        ("--model fashion-large --tls-cert missing.pem", "cannot use the certificate"),
        ("--model fashion-large --tls-key key.pem", "give --tls-cert"),
        ("--model fashion-large --link-loss 5", "at most 1"),
    ],
)
def test_a_bad_set_up_is_one_line_and_status_78(arguments, words, capsys):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        arguments = arguments.replace("BUSY", str(busy.getsockname()[1]))
        assert main(["--port", "0", *arguments.split()]) == 78
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
