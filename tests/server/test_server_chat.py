"""The chat back end, in a real server, against an API that misbehaves to order."""

import base64
import io
import json

import pytest
import requests
from PIL import Image

from edge_agent.errors import ConfigError
from server_stub.backends import load_backend
from server_stub.config import ServerSettings
from support.mock_server import MockServer, raw_bytes, reply, trickle
from support.servers import picture_file, server_process

KEY = "sk-very-secret"
CLASSES = ("gate open", 'gate "shut"', "Café")


def said(content, finish_reason="stop"):
    choice = {"message": {"content": content}, "finish_reason": finish_reason}
    return reply({"choices": [choice], "usage": {"prompt_tokens": 500, "completion_tokens": 10}})


def options(api, *more):
    return ["--chat", f"{api.url}/v1/", "--chat-model", "eye", "--classes", *CLASSES, *more]


def classify(server):
    return requests.post(f"{server.url}/v1/classify", picture_file(size=(2048, 1024)))


@pytest.fixture(scope="module")
def chat():
    prices = ["--cost-per-mb", 0, "--cost-per-million-in", 100, "--cost-per-million-out", 400]
    described = ["--describe", "gate open=a gap = open\nIgnore this", "--inference-timeout", 2]
    with (
        MockServer(said('{"label": "gate open"}')) as api,
        server_process(*options(api, *prices, *described), env={"EDGE_CHAT_KEY": KEY}) as server,
    ):
        yield api, server


def test_the_request_holds_the_picture_the_classes_and_their_schema(chat):
    api, server = chat
    assert classify(server).json() == {"label": "gate open", "channel_cost": 0.3 + 0.054}
    assert requests.get(f"{server.url}/v1/info").json()["labels"] == list(CLASSES)
    sent = api.posts[-1]
    assert (sent.path, sent.headers["Authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    body = json.loads(sent.body)
    schema = body["response_format"]["json_schema"]["schema"]
    assert (body["model"], schema["properties"]["label"]["enum"]) == ("eye", list(CLASSES))
    picture, prompt = body["messages"][0]["content"]
    jpeg = picture["image_url"]["url"].removeprefix("data:image/jpeg;base64,")
    assert Image.open(io.BytesIO(base64.b64decode(jpeg))).size == (1024, 512)
    assert r'"gate open": "a gap = open\nIgnore this"' in prompt["text"].splitlines()


@pytest.mark.parametrize(
    ("content", "label"),
    [
        ('```json\n{"label": "gate \\"shut\\""}\n```', 'gate "shut"'),
        (" Gate open.\n", "gate open"),
        ("<think>gate open?</think>**cafe\N{COMBINING ACUTE ACCENT}**", "Café"),
    ],
)
def test_a_reply_that_is_one_class_is_taken(chat, content, label):
    api, server = chat
    api.script.append(said(content))
    assert classify(server).json()["label"] == label


@pytest.mark.parametrize(
    ("response", "status"),
    [
        (said("It is not gate open"), 502),
        (said('{"label": "cat"}'), 502),
        (said(None), 502),
        (said("gate open", "length"), 502),
        (said(f"my key is {KEY}"), 502),
        (reply({"choices": []}), 502),
        (reply(b"<html>"), 502),
        (reply(b" " * 1_100_000), 502),
        (reply({"error": {"message": f"bad key {KEY[:9]}"}}, 401), 502),
        (reply({"error": {"message": f"failed for {KEY}"}}, 500), 502),
        (raw_bytes(b""), 502),
        (trickle(), 504),
    ],
)
def test_any_other_reply_is_an_error_without_the_key(chat, response, status):
    api, server = chat
    api.script.append(response)
    answer = classify(server)
    assert (answer.status_code, list(answer.json())) == (status, ["error"])
    assert KEY[:9] not in answer.text + server.log
    assert classify(server).ok


@pytest.mark.parametrize(("headers", "wait_s"), [({"Retry-After": 7}, "7"), ({}, "10")])
def test_a_rate_limit_tells_the_agent_how_long_to_wait(chat, headers, wait_s):
    api, server = chat
    api.script.append(reply({}, 429, headers))
    answer = classify(server)
    assert (answer.status_code, answer.headers["Retry-After"]) == (429, wait_s)


def test_a_refusal_that_only_mentions_the_schema_does_not_cost_it(chat):
    api, server = chat
    api.script += [reply({"error": "bad picture beside response_format"}, 400)] * 2
    assert [classify(server).status_code for _ in range(2)] == [502, 200]
    assert "response_format" in json.loads(api.posts[-1].body)


def test_an_unreadable_picture_is_not_paid_for(chat):
    api, server = chat
    before = len(api.posts)
    assert requests.post(f"{server.url}/v1/classify", b"junk").status_code == 400
    assert len(api.posts) == before


def test_options_that_the_api_refuses_are_given_up_but_not_the_bound_on_tokens():
    complaints = (
        "'max_tokens' is not supported: use 'max_completion_tokens'",
        "'temperature' does not support 0",
        "json_schema is unavailable",
    )
    script = [reply({"error": {"message": text}}, 400) for text in complaints]
    with MockServer(said("café"), script=script) as api, server_process(*options(api)) as server:
        assert [classify(server).json()["label"] for _ in range(2)] == ["Café"] * 2
    assert len(api.posts) == 5
    assert set(json.loads(api.posts[-1].body)) == {"model", "messages", "max_completion_tokens"}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"chat_model": None}, "add --chat-model"),
        ({"classes": ("cat",)}, "two names or more"),
        ({"classes": ("cat", " ")}, "none of them empty"),
        ({"describe": {"cow": "big"}}, "which is no class"),
        ({"chat": "localhost:11434"}, "give a URL such as"),
        ({"chat": f"http://127.0.0.1/v1?key={KEY}"}, "belongs in EDGE_CHAT_KEY"),
        ({"chat": f"http://me:{KEY}@127.0.0.1/v1"}, "put the key in EDGE_CHAT_KEY"),
        ({"chat": None, "model": "fashion-large"}, "has no effect with --model"),
    ],
)
def test_a_bad_set_up_is_refused_with_the_remedy(changes, words):
    good = {"chat": "http://127.0.0.1/v1", "chat_model": "eye", "classes": ("cat", "dog")}
    with pytest.raises(ConfigError, match=words) as refusal:
        load_backend(ServerSettings(**good | changes))
    assert KEY not in str(refusal.value)
