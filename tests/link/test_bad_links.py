"""Every sample gets one answer, whatever the server does."""

import io
import json
import socket
import threading
import time
from email.utils import formatdate

import pytest
import trustme
from PIL import Image

from edge_agent import ConfigError
from edge_agent.link import breaker
from support.agents import coat_agent, picture
from support.mock_server import ANSWER, MockServer, held, raw_bytes, refusing_url, reply, trickle
from support.servers import running_server
from support.waiting import wait_until

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
FAULTS = {
    "server error": (reply({"error": "broken"}, 500), "error"),
    "overloaded": (reply(b"", 503), "overloaded"),
    "too large": (reply({"error": "too large"}, 413), "rejected"),
    "wrong token": (reply(b"", 401), "unauthorized"),
    "captive portal": (reply(b"<html>Log in to the hotel</html>"), "malformed"),
    "no label": (reply({"confidence": 1}), "malformed"),
    "label not text": (reply({"label": ["coat"]}), "malformed"),
    "label not utf-8": (reply(b'{"label": "\xff"}'), "malformed"),
    "cost not a number": (reply(b'{"label": "coat", "channel_cost": NaN}'), "malformed"),
    "cost overflows": (reply(b'{"label": "coat", "channel_cost": 1e999}'), "malformed"),
    "impossible score": (reply(ANSWER | {"scores": {"coat": 7}}), "malformed"),
    "deep nesting": (reply(b'{"x":' + b"[" * 100_000), "malformed"),
    "oversized": (reply(ANSWER | {"padding": "x" * 300_000}), "malformed"),
    "oversized chunks": (raw_bytes(CHUNKED + b"80000\r\n" + b" " * 0x80000), "malformed"),
    "cut short": (
        raw_bytes(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"label":"coat"}'),
        "malformed",
    ),
    "not http": (raw_bytes(b"SSH-2.0-OpenSSH\r\n"), "malformed"),
    "hangs up": (raw_bytes(b""), "unreachable"),
}


def wait_for_the_links_threads():
    wait_until(lambda: "offload" not in {thread.name for thread in threading.enumerate()})


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_falls_back_teaches_nothing_and_is_got_over(fault):
    respond, reason = FAULTS[fault]
    with MockServer(respond) as server, coat_agent(server.url, policy="hi-lcb-2d") as agent:
        result = agent.classify(picture())
        assert (result.decided_by, result.reason, result.cost) == ("fallback", reason, 0)
        assert result.label == result.local_label
        assert agent.status()["prices"]["offload"] is None
        server.respond = reply()
        assert agent.classify(picture()).decided_by == "server"
        assert agent.status()["prices"]["offload"] == pytest.approx(0.25)


@pytest.mark.parametrize(
    "start",
    [
        b"HTTP/1.1 200 OK\r\nX-Slow: ",
        b"HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n",
        CHUNKED + b"ffff\r\n",
    ],
    ids=["headers", "body", "chunk"],
)
def test_the_deadline_ends_a_trickle_and_frees_its_thread(start):
    with MockServer(trickle(start)) as server:
        with coat_agent(server.url, deadline=0.3) as agent:
            assert agent.classify(picture()).reason == "timeout"
        wait_for_the_links_threads()


def test_the_deadline_ends_a_silent_tls_handshake():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"https://127.0.0.1:{silent.getsockname()[1]}"
        with coat_agent(url, deadline=0.2) as agent:
            assert agent.classify(picture()).reason == "timeout"


def test_the_deadline_covers_a_name_look_up_and_nothing_is_sent_late(monkeypatch):
    release, look_up = threading.Event(), socket.getaddrinfo

    def hanging_look_up(*arguments):
        release.wait(60)
        return look_up(*arguments)

    with MockServer() as server:
        monkeypatch.setattr(socket, "getaddrinfo", hanging_look_up)
        with coat_agent(server.url, deadline=0.1) as agent:
            assert agent.classify(picture()).reason == "timeout"
            release.set()
        wait_for_the_links_threads()
        assert not server.posts


def test_other_samples_flow_past_a_stuck_one():
    release = threading.Event()
    with MockServer(script=[held(release)]) as server, coat_agent(server.url) as agent:
        stuck = agent.submit(picture())
        wait_until(lambda: server.posts)
        assert [agent.classify(picture()).decided_by for _ in range(20)] == ["server"] * 20
        assert not stuck.done()
        release.set()
        assert stuck.result().decided_by == "server"


def test_files_wait_for_a_slot_and_frames_do_not():
    release = threading.Event()
    with MockServer(held(release)) as server, coat_agent(server.url, in_flight=2) as agent:
        futures = [agent.submit(picture(index)) for index in range(2)]
        assert agent.classify(picture(2), live=True).reason == "busy"
        waiting = threading.Thread(target=lambda: futures.append(agent.submit(picture(3))))
        waiting.start()
        waiting.join(0.2)
        assert waiting.is_alive()
        assert wait_until(lambda: len(server.posts) == 2)
        release.set()
        waiting.join()
        assert [future.result().decided_by for future in futures] == ["server"] * 3


@pytest.mark.parametrize("respond", [trickle(), reply(b"", 500)], ids=["trickling", "failing"])
def test_a_bad_server_is_left_alone(respond, monkeypatch):
    monkeypatch.setattr(breaker, "FIRST_BACKOFF_S", 60)
    with MockServer(respond) as server, coat_agent(server.url, deadline=0.3) as agent:
        results = [future.result() for future in [agent.submit(picture()) for _ in range(200)]]
        assert {result.decided_by for result in results} == {"fallback"}
        assert results[-1].reason == "offline"
        assert len(server.posts) <= 16
        assert agent.status()["link"]["state"] == "down"


def test_it_starts_without_a_server_and_recovers_unaided(monkeypatch):
    monkeypatch.setattr(breaker, "FIRST_BACKOFF_S", 0.05)
    with refusing_url() as url:
        agent = coat_agent(url, budget="3/day")
        reasons = {agent.classify(picture()).reason for _ in range(30)}
    assert reasons == {"unreachable", "offline"}
    with agent, MockServer(port=int(url.rpartition(":")[2])):
        wait_until(lambda: agent.classify(picture()).decided_by == "server")
        assert agent.status()["budget"][0]["used"] == 1


@pytest.mark.parametrize("when", ["120", "date"])
def test_retry_after_is_honoured(when):
    headers = {
        "Retry-After": when if when != "date" else formatdate(time.time() + 120, usegmt=True)
    }
    with MockServer(script=[reply(b"", 503, headers)]) as server, coat_agent(server.url) as agent:
        assert [agent.classify(picture()).reason for _ in range(2)] == ["overloaded", "offline"]
        assert len(server.posts) == 1
        assert 60 < agent.status()["link"]["retry_in_s"] <= 150


def test_a_closed_idle_connection_costs_one_retry_and_teaches_once():
    script = [reply(), raw_bytes(b""), reply()]
    with MockServer(script=script) as server, coat_agent(server.url, budget="9/day") as agent:
        assert [agent.classify(picture()).decided_by for _ in range(2)] == ["server"] * 2
        status = agent.status()
    assert (len(server.posts), status["offloads"], status["budget"][0]["used"]) == (3, 2, 3)


@pytest.mark.parametrize("cost", [-1, 1e300, None])
def test_an_impossible_cost_never_reaches_the_policy(cost):
    respond = reply(ANSWER | {"channel_cost": cost})
    with MockServer(respond) as server, coat_agent(server.url, policy="hi-lcb-2d") as agent:
        assert agent.classify(picture()).cost == 0
        assert agent.status()["prices"]["offload"] is None


def test_redirects_and_proxies_never_get_the_token(monkeypatch, caplog):
    monkeypatch.setenv("EDGE_TOKEN", "s3cret")
    with MockServer() as elsewhere:
        monkeypatch.setenv("http_proxy", elsewhere.url)
        redirect = reply(b"", 307, {"Location": elsewhere.url + "/v1/classify"})
        with MockServer(redirect) as server, coat_agent(server.url) as agent:
            assert agent.classify(picture()).reason == "malformed"
            assert "s3cret" not in caplog.text + json.dumps(agent.status())
    assert server.posts[0].headers["Authorization"] == "Bearer s3cret"
    assert not elsewhere.posts + elsewhere.gets


def test_tls_with_a_private_authority_and_a_token(tmp_path, monkeypatch, caplog):
    authority, pem, ca_file = trustme.CA(), tmp_path / "server.pem", tmp_path / "ca.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    authority.cert_pem.write_to_path(ca_file)
    (tmp_path / "token").write_text("right\r\n")
    arguments = ["--model", "fashion-large", "--tls-cert", pem]
    with running_server(*arguments, env={"EDGE_TOKEN": "right"}) as url:
        with coat_agent(url, ca_file=ca_file, token_file=tmp_path / "token") as agent:
            assert agent.classify(picture()).decided_by == "server"
        with coat_agent(url, token_file=tmp_path / "token") as agent:
            assert agent.classify(picture()).reason == "tls"
        assert "--ca-file" in caplog.text
        monkeypatch.setenv("EDGE_TOKEN", "wrong")
        with coat_agent(url, ca_file=ca_file) as agent:
            assert {agent.classify(picture()).reason for _ in range(9)} == {"unauthorized"}
        assert caplog.text.count("token is missing or was rejected") == 1


def test_any_sample_id_stays_one_header():
    with MockServer() as server, coat_agent(server.url) as agent:
        assert agent.classify(picture(), "猫/a b\r\nX: y").id == "猫/a b\r\nX: y"
    assert server.posts[0].headers["X-Sample-Id"] == "%E7%8C%AB/a%20b%0D%0AX%3A%20y"


def test_a_server_without_the_positive_class_is_refused_only_at_the_start():
    info = {"labels": ["other", "jacket"]}
    with MockServer(info=info) as server, pytest.raises(ConfigError, match="no class 'coat'"):
        coat_agent(server.url).classify(picture())
    with MockServer(pages={"/v1/info": raw_bytes(b"")}) as server, coat_agent(server.url) as agent:
        server.pages["/v1/info"] = reply(info)
        assert [agent.classify(picture()).reason for _ in range(2)] == ["mismatch"] * 2
    assert not server.posts


def test_the_users_prices_replace_the_servers():
    with MockServer() as server:
        with coat_agent(server.url, cost_offload=0) as agent:
            assert agent.classify(picture()).cost == 0
        with coat_agent(server.url, cost_offload=2, cost_per_mb=1e6) as agent:
            paid_for_bytes = agent.classify(picture()).cost - 2
            assert 0 < paid_for_bytes - len(server.posts[-1].body) < 600
        with coat_agent(server.url, cost_per_second=1000) as agent:
            cost = agent.classify(picture()).cost
            assert cost == pytest.approx(1000 * agent.status()["link"]["round_trip_s"])


@pytest.mark.parametrize("labels", [["other", "jacket"], ["tench", "jacket"]])
def test_a_swapped_server_gives_fallbacks_until_it_fits_again(labels, monkeypatch, caplog):
    monkeypatch.setattr(breaker, "MAX_BACKOFF_S", 0.01)
    fitting = {"labels": ["other", "coat"]}
    with MockServer(info=fitting) as server, coat_agent(server.url) as agent:
        for _ in range(2):
            server.pages["/v1/info"] = reply({"labels": labels})
            server.respond = held(release := threading.Event(), reply({"label": "jacket"}))
            futures = [agent.submit(picture()) for _ in range(4)]
            release.set()
            assert {future.result().reason for future in futures} == {"mismatch"}
            posts = len(server.posts)
            assert {agent.classify(picture()).reason for _ in range(8)} == {"mismatch"}
            assert len(server.posts) == posts and "--label-map" in agent.status()["link"]["problem"]
            server.pages["/v1/info"], server.respond = reply(fitting), reply()
            wait_until(lambda: agent.classify(picture()).decided_by == "server")
        assert agent.status()["offloads"] == 2
    assert caplog.text.count("cannot offload") == 1


def test_the_first_answer_after_an_outage_must_come_from_a_model_that_fits(monkeypatch):
    monkeypatch.setattr(breaker, "MAX_BACKOFF_S", 0.01)
    outage, info = [reply(b"", 500)] * breaker.FAILURES_TO_OPEN, {"labels": ["other", "coat"]}
    server = MockServer(reply({"label": "other"}), script=outage, info=info)
    with server, coat_agent(server.url) as agent:
        server.pages["/v1/info"] = reply({"labels": ["other", "jacket"]})
        wait_until(lambda: agent.classify(picture()).reason == "mismatch")
        assert agent.status()["offloads"] == 0


def test_large_pictures_are_offloaded_one_at_a_time():
    large = Image.new("RGB", (6000, 4000))
    with MockServer(held(release := threading.Event())) as server:
        with coat_agent(server.url, repeat_seconds=0) as agent:
            futures = [agent.submit(frame, live=True) for frame in (large, large, picture())]
            release.set()
        assert [future.result().reason for future in futures] == ["always", "busy", "always"]


@pytest.mark.parametrize("miss", [100, 10_000])
@pytest.mark.parametrize("price", [0.1, 5])
def test_with_no_labels_the_answer_is_the_models_own(miss, price):
    options = {"cost_fn": miss, "cost_offload": price}
    with refusing_url() as url:
        answers = []
        for policy in ("hi-bayes", "always-local"):
            with coat_agent(url, policy=policy, **options) as agent:
                answers.append([agent.classify(picture(n)).positive for n in range(200)])
    assert answers[0] == answers[1] and not all(answers[0])


@pytest.mark.parametrize("failure", [reply(b"", 401), raw_bytes(b""), trickle()])
def test_a_paid_answer_is_used_though_the_servers_description_then_fails(failure):
    info = {"labels": ["other", "coat"]}
    with MockServer(info=info) as server, coat_agent(server.url, deadline=2) as agent:
        assert agent.classify(picture()).positive
        server.pages["/v1/info"] = failure
        server.respond = reply(ANSWER | {"label": "jacket"})
        result = agent.classify(picture())
        assert (result.label, result.decided_by, result.cost) == ("jacket", "server", 0.25)
        assert agent.status()["channel_cost"] == 0.5 and len(server.gets) > 1


def test_the_server_is_asked_to_describe_itself_again_after_an_outage(monkeypatch):
    monkeypatch.setattr(breaker, "FIRST_BACKOFF_S", 0.01)
    outage, info = [reply(b"", 500)] * breaker.FAILURES_TO_OPEN, {"input_size": [20, 20]}
    with MockServer(script=outage, info=info) as server, coat_agent(server.url) as agent:
        assert agent.classify(picture()).reason == "error"
        server.pages["/v1/info"] = reply({"input_size": [10, 10]})
        wait_until(lambda: agent.classify(picture()).decided_by == "server")
        agent.classify(picture())
    assert Image.open(io.BytesIO(server.posts[-1].body)).size == (10, 10)


def overlap(agent, server):
    """How many live frames the link takes before it has no free slot."""
    server.respond = held(release := threading.Event())
    futures = [agent.submit(picture(), live=True) for _ in range(20)]
    release.set()
    return sum(future.result().decided_by == "server" for future in futures)


def test_the_overlap_halves_under_overload_and_grows_back():
    with MockServer() as server, coat_agent(server.url, repeat_seconds=0) as agent:
        server.script = [reply(b"", 503)] * 3
        assert [agent.classify(picture()).reason for _ in range(3)] == ["overloaded"] * 3
        wait_until(lambda: not agent.status()["link"]["in_flight"])
        assert overlap(agent, server) == 1
        wait_until(lambda: overlap(agent, server) > 2)
