import json
import shutil
import socket
import subprocess
import threading
from urllib.parse import parse_qsl, urlsplit

import pytest
import requests

from edge_agent import ConfigError
from edge_agent.outputs import base, webhook
from edge_agent.outputs.webhook import Webhook
from edge_agent.records import Alert
from edge_agent.system import access
from support.agents import coat_agent, picture
from support.mock_server import MockServer, held, raw_bytes, refusing_url, reply
from support.outcomes import visit_started
from support.waiting import wait_until

AWKWARD = "Bär\r\nX-Delay: 1h&email={{ me }}"
SILENT = Alert(time=2, problem="source", active=True, message="No pictures")


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(webhook, "RETRY_AFTER_S", (0.01,) * 3)


def query(post):
    return dict(parse_qsl(urlsplit(post.path).query))


def test_names_stay_text_and_the_urls_own_settings_win():
    with MockServer() as receiver:
        Webhook(f"{receiver.url}/yard?title=Garden").write_event(visit_started(AWKWARD))
    (post,) = receiver.posts
    assert query(post) == {key: str(value) for key, value in visit_started().fields().items()} | {
        **{"label": AWKWARD, "title": "Garden", "message": "Seen in b", "filename": "visit.jpg"}
    }
    assert (post.body, post.headers["Content-Type"]) == (visit_started().picture, "image/jpeg")


def test_it_tries_again_then_gives_up_and_never_logs_the_secret(caplog, monkeypatch):
    caplog.set_level("DEBUG")
    bad_header = raw_bytes(b"HTTP/1.1 500 Oops\r\nno colon\r\n\r\n")
    with MockServer(script=[raw_bytes(b""), bad_header, reply(status=429)]) as receiver:
        queued = base.Queued(Webhook(f"{receiver.url}/hunter2"), 1)
        queued.write_event(SILENT)
        queued.close()
    assert (len(receiver.posts), queued.dropped) == (4, 0)
    with MockServer(reply(status=500)) as broken:
        output = Webhook(f"{broken.url}/hunter2?auth=hunter2".replace("://", "://me:hunter2@"))
        (queued := base.Queued(output, 1)).write_event(SILENT)
        queued.close()
    assert (output.dropped, len(broken.posts)) == (1, webhook.MAX_TRIES)
    with refusing_url() as url:
        output, failures = Webhook(f"{url}/hunter2"), []
        monkeypatch.setattr(output, "_complain", failures.append)
        (queued := base.Queued(output, 1)).write_event(SILENT)
        wait_until(lambda: len(failures) > 2 * webhook.MAX_TRIES)
        assert queued.unsent_events() == [SILENT]
        output.stop_waiting()
    assert "cannot post" in caplog.text and "hunter2" not in caplog.text


def test_a_refused_picture_still_sends_the_words_and_no_redirect_is_followed():
    with MockServer(script=[reply(status=413)]) as receiver:
        output = Webhook(receiver.url)
        output.write_event(visit_started())
        receiver.respond = reply(status=307, headers={"Location": "/elsewhere"})
        output.write_event(SILENT)
    assert [bool(post.body) for post in receiver.posts] == [True, False, False]
    assert output.dropped == 1


@pytest.mark.parametrize("url", ["ntfy.sh/hunter2", "ftp://a/hunter2", "http://a:x/hunter2"])
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(ConfigError) as refusal:
        Webhook(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("is_remote", [True, False])
def test_a_remote_receiver_is_within_the_budget(monkeypatch, is_remote):
    if is_remote:
        monkeypatch.setattr(access, "LOCAL_NETWORKS", ())
    with MockServer() as receiver:
        output = Webhook(receiver.url, claim=lambda size_bytes, urgent: False)
        output.write_event(visit_started())
    assert (output.dropped, len(receiver.posts)) == (is_remote, not is_remote)


def test_a_stalled_receiver_holds_up_nothing_and_never_gets_the_token(monkeypatch):
    monkeypatch.setenv("EDGE_TOKEN", "hunter2")
    release = threading.Event()
    with (
        MockServer() as server,
        MockServer(held(release)) as receiver,
        coat_agent(server.url, webhook=receiver.url) as agent,
    ):
        agent.classify(picture())
        wait_until(lambda: receiver.posts)
        assert all(agent.classify(picture(n)).label for n in range(20))
        release.set()
    assert "hunter2" in str(server.posts[0].headers)
    assert [query(post)["type"] for post in receiver.posts] == ["visit_started"]
    assert "hunter2" not in str(receiver.posts)


@pytest.mark.skipif(not shutil.which("ntfy"), reason="the ntfy server is not installed")
def test_a_real_ntfy_shows_the_name_and_the_picture(tmp_path, monkeypatch):
    monkeypatch.setattr(webhook, "RETRY_AFTER_S", (0.1,) * 300)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = ["--listen-http", address, "--base-url", f"http://{address}"]
    with subprocess.Popen(["ntfy", "serve", *options, "--attachment-cache-dir", tmp_path]) as ntfy:
        try:
            output = Webhook(f"http://{address}/yard?priority=4")
            output.write_event(visit_started(AWKWARD))
            output.write_event(SILENT)
            lines = requests.get(f"http://{address}/yard/json?poll=1").content.splitlines()
            visit, alert = map(json.loads, lines)
            assert requests.get(visit["attachment"]["url"]).content == visit_started().picture
        finally:
            ntfy.kill()
    assert (visit["title"], visit["priority"]) == (AWKWARD, 4)
    assert (alert["title"], alert["message"]) == ("Problem", "No pictures")
