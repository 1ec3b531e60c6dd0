"""The HTTP protocol, against a real server."""

import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPResponse

import numpy as np
import pytest
import requests
import trustme
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edge_agent.config import ModelSettings
from edge_agent.link.tariff import Tariff
from edge_agent.model.bundled import MODELS
from edge_agent.model.classifier import load_classifier
from server_stub.channel import EmulatedLink, reported_cost
from server_stub.config import ServerSettings
from support.servers import metric, picture_file, server_process

FUZZ = settings(max_examples=150, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def server():
    with server_process(
        "--model", "fashion-large", "--workers", 4, "--max-wait", 60, env={"EDGE_TOKEN": ""}
    ) as server:
        yield server
        assert requests.get(f"{server.url}/healthz").status_code == 200
        assert len(server.log.splitlines()) == 2, "clients' mistakes must not reach the log"


@pytest.fixture(scope="module")
def pictures():
    files = []
    for pixels in np.load(MODELS / "fashion-samples" / "samples.npz")["images"][:64]:
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    return files


def classify(server, body, **headers):
    return requests.post(f"{server.url}/v1/classify", body, headers=headers)


def test_concurrent_answers_are_the_models_own(server, pictures):
    model = load_classifier(ModelSettings(model="fashion-large"))
    with ThreadPoolExecutor(16) as pool:
        replies = list(pool.map(lambda picture: classify(server, picture).json(), pictures))
    assert {reply["label"] for reply in replies} == set(model.labels)
    for picture, reply in zip(pictures, replies, strict=True):
        expected = dict(zip(model.labels, model.classify_picture(picture).tolist(), strict=True))
        assert reply["scores"] == pytest.approx({k: p for k, p in expected.items() if p}, abs=1e-6)
        assert (
            reply["confidence"] == reply["scores"][reply["label"]] == max(reply["scores"].values())
        )
        assert reply["channel_cost"] > 0.3


def test_info_says_what_to_upload(server):
    info = requests.get(f"{server.url}/v1/info").json()
    assert info == {"labels": ["other", "coat"], "input_size": [28, 28], "squash": True}


@pytest.mark.parametrize(
    ("method", "path", "body", "headers", "status", "words"),
    [
        ("GET", "/v1/classify", None, {}, 405, "Method"),
        ("POST", "/v1/classify/", b"", {}, 404, "Not Found"),
        ("POST", "/v1/classify", b"", {}, 400, "empty"),
        ("POST", "/v1/classify", b"<html>", {}, 400, "not an image"),
        ("POST", "/v1/classify", picture_file(format="JPEG")[:-30], {}, 400, "truncated"),
        ("POST", "/v1/classify", b"P5 9000 9000 255 ", {}, 400, "megapixels"),
        ("POST", "/v1/classify", b'{"features": {"a": 1}}', {}, 400, "takes images"),
        ("POST", "/v1/classify", b'{"features": {"a": NaN}}', {}, 400, "features"),
        ("POST", "/v1/classify", b'{"a":' + b"[" * 100_000, {}, 400, "features"),
        ("POST", "/v1/classify", b"[]", {"Content-Type": "application/json"}, 400, "features"),
        ("POST", "/v1/classify", b"{" + b" " * 4_000_000, {}, 413, "4 MB"),
        ("POST", "/v1/classify", picture_file(), {"Origin": "null"}, 403, "web pages"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_refusals_are_json(server, method, path, body, headers, status, words):
    counted = metric(server.url, f'refusals_total{{status="{status}"}}')
    reply = requests.request(method, server.url + path, data=body, headers=headers)
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/json")
    assert words in reply.json()["error"]
    assert metric(server.url, f'refusals_total{{status="{status}"}}') == counted + 1


@st.composite
def damaged(draw, originals):
    content = bytearray(draw(originals))
    for _ in range(draw(st.integers(0, 4))):
        place = draw(st.integers(0, len(content)))
        content[place : place + draw(st.integers(0, 3))] = draw(st.binary(max_size=3))
    return bytes(content)


IMAGES = [picture_file(format=name) for name in ("PNG", "JPEG", "GIF", "WEBP", "BMP")]
ROWS = st.dictionaries(st.text(max_size=5), st.floats() | st.text(max_size=3) | st.none())


@FUZZ
@given(
    body=damaged(
        st.sampled_from(IMAGES) | ROWS.map(lambda r: json.dumps({"features": r}).encode())
    ),
    content_type=st.sampled_from(["image/png", "application/json", "text/plain", ""]),
    sample_id=st.binary(max_size=12).map(lambda raw: b"%" + bytes(b for b in raw if 32 < b != 127)),
)
def test_any_body_gets_an_answer_or_a_400(server, body, content_type, sample_id):
    reply = classify(server, body, **{"Content-Type": content_type, "X-Sample-Id": sample_id})
    assert (reply.status_code, min(reply.json())) in ((200, "channel_cost"), (400, "error"))


REQUESTS = [
    b"GET /v1/info?a=%ff HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer \xff\r\n\r\n",
    b"GET /healthz HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
    b"POST /v1/classify HTTP/1.1\r\nContent-Length: 2\r\n\r\n{}",
    b"POST /v1/classify HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\nA: b\r\n\r\n",
]


@FUZZ
@given(st.lists(damaged(st.sampled_from(REQUESTS)), min_size=1, max_size=3).map(b"".join))
def test_any_bytes_leave_the_server_well(server, request_bytes):
    with socket.create_connection(server.address) as connection:
        connection.sendall(request_bytes)
        connection.shutdown(socket.SHUT_WR)
        received = connection.makefile("rb").read()
    assert b"HTTP/1.1 5" not in received
    assert b"text/plain" not in received


def test_a_request_that_is_not_http_is_refused_in_json(server):
    with socket.create_connection(server.address) as connection:
        connection.sendall(b"\x16\x03\x01 a TLS greeting")
        (reply := HTTPResponse(connection)).begin()
        assert (reply.status, json.load(reply)) == (400, {"error": "not a valid HTTP request"})


def test_token_over_tls_with_a_private_authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(trusted := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
        tmp_path / "server.pem"
    )
    (tmp_path / "token").write_text("s3cret\r\n")
    (tmp_path / "answers.csv").write_text("label\ncat\n")
    (config := tmp_path / "server.yaml").write_text(
        "answers: answers.csv\ntls-cert: server.pem\ntoken_file: token\n"
    )
    with server_process("--config", config) as server:

        def status(method, path, token):
            headers = {"Authorization": token and f"Bearer {token}", "X-Sample-Id": "1"}
            return requests.request(
                method, server.url + path, headers=headers, verify=str(trusted)
            ).status_code

        assert server.url.startswith("https://")
        for route in (("POST", "/v1/classify"), ("GET", "/v1/info"), ("GET", "/metrics")):
            offers = (None, "s3cre", "s3crett", "s3crét", "s3cret")
            assert [status(*route, token) for token in offers] == [401, 401, 401, 401, 200]
        assert status("GET", "/healthz", None) == 200
        assert "s3cre" not in server.log


def test_the_cost_follows_bytes_and_time(tmp_path):
    (answers := tmp_path / "answers.csv").write_text("label\ncat\n")
    tariff = ("--cost-per-request", 1000, "--cost-per-mb", 1e6, "--cost-per-second", 0)
    with server_process("--answers", answers, *tariff) as server:
        reply = classify(server, bytes(2345), **{"X-Sample-Id": "1"}).json()
        assert reply == {"label": "cat", "confidence": 1, "channel_cost": 3345}
        assert metric(server.url, "channel_cost_total") == 3345
    tariff = ("--cost-per-request", 0, "--cost-per-mb", 0, "--cost-per-second", 1)
    link = ("--link-delay", 0.1, "--link-bandwidth", 0.8)
    with server_process("--answers", answers, *tariff, *link) as server:
        reply = classify(server, bytes(10_000), **{"X-Sample-Id": "1"})
        assert 0.195 <= reply.json()["channel_cost"] <= reply.elapsed.total_seconds()


def test_a_tariff_in_a_tiny_unit_keeps_its_digits():
    assert reported_cost(Tariff(1e-9, 2e-9, 4e-9), 500_000, 0.5) == 4e-9


def test_link_emulation_is_seeded_and_has_the_asked_statistics():
    def crossings(body_bytes=100, **link):
        emulated = EmulatedLink(ServerSettings(**link))
        return np.array([emulated.cross(body_bytes) for _ in range(2000)])

    jittery = crossings(link_delay=0.2, link_jitter=0.03, seed=0)
    assert np.array_equal(jittery, crossings(link_delay=0.2, link_jitter=0.03, seed=0))
    assert not np.array_equal(jittery, crossings(link_delay=0.2, link_jitter=0.03, seed=1))
    assert (jittery[:, 0].mean(), jittery[:, 0].std()) == pytest.approx((0.2, 0.03), rel=0.05)
    duration_s, sent_bytes, arrived = crossings(140_000, link_loss=0.02, seed=0).T
    assert sent_bytes.mean() == pytest.approx(140_000 / 0.98, rel=0.002)
    assert np.mean(duration_s > 0) == pytest.approx(1 - 0.98**101, abs=0.03)
    assert arrived.all()
    assert not crossings(link_loss=1)[:, 2].any()
