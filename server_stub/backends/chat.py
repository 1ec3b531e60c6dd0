"""A vision model behind an OpenAI-compatible API, held to the user's classes."""

import base64
import logging
import math
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.exceptions import HTTPException

from edge_agent.errors import ConfigError, SampleError
from edge_agent.formats import wire
from edge_agent.formats.escaping import mask_secrets, printable
from edge_agent.link.failure import LinkError
from edge_agent.link.one_off import checked_url, exchange_once
from edge_agent.link.transport import Request, Response, Transport
from edge_agent.model.names import folded
from edge_agent.model.upload import encode_upload
from edge_agent.system.access import read_token
from server_stub.backends.base import Backend, Query, described_classes, each, picture_of
from server_stub.config import ServerSettings

log = logging.getLogger(__name__)

KEY_VARIABLE = "EDGE_CHAT_KEY"
USUAL_WORKERS = 4
PICTURE_SIZE = (512, 512)
MAX_REPLY_BYTES = 1_000_000
MAX_REPLY_TOKENS = 2048
"""An answer takes about ten, but a reasoning model counts its thoughts too."""
USUAL_RETRY_S, MAX_RETRY_S = 10, 3600

_REMEDIES = {
    401: f"put a valid key in {KEY_VARIABLE} or --chat-key-file",
    403: f"check that the key in {KEY_VARIABLE} or --chat-key-file may use this model",
    404: "check --chat-model, and that --chat ends in /v1",
}
_Tokens = Annotated[int, Meta(ge=0, le=10**9)]


class _Message(Struct):
    content: str | None = None


class _Choice(Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(Struct):
    prompt_tokens: _Tokens | None = None
    completion_tokens: _Tokens | None = None


class _Completion(Struct):
    choices: Annotated[list[_Choice], Meta(min_length=1)]
    usage: _Usage | None = None


class _Answer(Struct):
    label: str


class ChatBackend(Backend):
    """Asks which class a picture shows. Whatever else the model says is an error."""

    def __init__(self, url: str, settings: ServerSettings) -> None:
        if not settings.chat_model:
            raise ConfigError("--chat needs the model's name there: add --chat-model NAME")
        base_url = checked_url(url, "chat", "http://localhost:11434/v1", KEY_VARIABLE)
        if "@" in base_url.split("/")[2]:
            raise ConfigError(f"--chat cannot hold a user or a key: put the key in {KEY_VARIABLE}")
        self._url = base_url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        self._key = read_token(settings.chat_key_file, KEY_VARIABLE)
        self._settings = settings
        classes = described_classes(settings)
        self._names, self._prompt = list(classes), _prompt(classes)
        self._options: dict[str, Any] = {
            "response_format": _response_format(self._names),
            "temperature": 0,
            "max_tokens": MAX_REPLY_TOKENS,
        }
        self.workers = settings.workers or USUAL_WORKERS
        self.info = wire.Info(self._names, PICTURE_SIZE)
        self.description = (
            f"answering with {settings.chat_model} at {base_url}: {len(classes)} classes"
        )

    def answer(self, queries: Sequence[Query]) -> Sequence[wire.Reply | SampleError]:
        return each(self._ask, queries)

    def _ask(self, query: Query) -> wire.Reply:
        picture, media_type = encode_upload(picture_of(query), None, self.info)
        data_url = f"data:{media_type};base64,{base64.b64encode(picture).decode()}"
        response = self._negotiate(
            [
                {"type": "image_url", "image_url": {"url": data_url}},
                {"type": "text", "text": self._prompt},
            ]
        )
        if response.status != 200:
            raise self._refusal(response)
        try:
            completion = wire.decode(response.body, _Completion)
        except msgspec.DecodeError:
            raise HTTPException(502, f"the reply is no chat completion: {_REMEDIES[404]}") from None
        usage, prices = completion.usage or _Usage(), self._settings
        cost = (usage.prompt_tokens or 0) * prices.cost_per_million_in
        cost += (usage.completion_tokens or 0) * prices.cost_per_million_out
        return wire.Reply(self._label(completion.choices[0]), channel_cost=cost / 1e6)

    def _negotiate(self, content: list[dict[str, Any]]) -> Response:
        """APIs differ in their options. One that is refused by name goes, if that helps."""
        question = {"messages": [{"role": "user", "content": content}]}
        options = usual = self._options
        while (response := self._post(question | options)).status in (400, 422):
            complaint = response.body.replace(b"json_schema", b"response_format")
            refused = next((name for name in options if name.encode() in complaint), None)
            # The bound on tokens has two names, and is never given up: tokens cost money.
            if refused in (None, "max_completion_tokens"):
                break
            options = {name: value for name, value in options.items() if name != refused}
            if refused == "max_tokens":
                options["max_completion_tokens"] = MAX_REPLY_TOKENS
        if response.status == 200 and options is not usual:
            self._options, dropped = options, ", ".join(sorted(usual.keys() - options.keys()))
            log.warning("the chat API refuses %s: carrying on without", dropped)
        return response

    def _post(self, fields: dict[str, Any]) -> Response:
        body = msgspec.json.encode({"model": self._settings.chat_model} | fields)
        request = Request("POST", self._url, body, {"Content-Type": "application/json"})
        transport = Transport(self._key, os.environ.get("REQUESTS_CA_BUNDLE"))
        try:
            timeout_s = self._settings.inference_timeout
            return exchange_once(transport, request, timeout_s, MAX_REPLY_BYTES)
        except LinkError as error:
            status = 504 if error.reason == "timeout" else 502
            why = str(error).replace("--ca-file", "REQUESTS_CA_BUNDLE")
            raise HTTPException(status, f"no reply from the chat API: {why}") from None

    def _label(self, choice: _Choice) -> str:
        """The whole reply must be one class: `not a cat` holds a name too."""
        if choice.finish_reason in ("length", "content_filter"):
            raise HTTPException(502, f"the chat model's reply was cut off ({choice.finish_reason})")
        text = (choice.message.content or "").rpartition("</think>")[2].strip()
        said = re.sub(r"^```\w*\s|```$", "", text).strip()
        with suppress(msgspec.DecodeError):
            said = wire.decode(said.encode(), _Answer).label
        if said in self._names:
            return said
        meant = [name for name in self._names if folded(name) == folded(said.strip("\"'*. "))]
        if len(meant) != 1:
            raise HTTPException(502, f"the chat model named no class: it said {self._quoted(text)}")
        return meant[0]

    def _refusal(self, response: Response) -> HTTPException:
        status = response.status
        if status in (429, 503):
            wait_s = USUAL_RETRY_S if response.retry_after_s is None else response.retry_after_s
            headers = {"Retry-After": str(math.ceil(min(max(wait_s, 1), MAX_RETRY_S)))}
            return HTTPException(status, f"the chat API answered {status}: try later", headers)
        # The body is left out where there is a remedy, since it may quote a part of the key.
        why = _REMEDIES.get(status) or self._quoted(response.body.decode(errors="replace"))
        return HTTPException(502, f"the chat API answered {status}: {why}")

    def _quoted(self, text: str) -> str:
        text = text.replace(self._key, "***") if self._key else text
        return printable(mask_secrets(" ".join(text[:1000].split())))[:200] or "nothing"


def _prompt(classes: dict[str, str]) -> str:
    """Names and descriptions go in as JSON strings, so that none can pass for an instruction."""

    def quoted(text: str) -> str:
        return msgspec.json.encode(text).decode()

    lines = [quoted(name) + f": {quoted(text)}" * bool(text) for name, text in classes.items()]
    ending = 'Reply with only this JSON, giving the name of one class: {"label": "NAME"}'
    return "\n".join(["Which of these classes fits the picture best?", *lines, ending])


def _response_format(names: list[str]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {"label": {"type": "string", "enum": names}},
        "required": ["label"],
        "additionalProperties": False,
    }
    named = {"name": "answer", "strict": True, "schema": schema}
    return {"type": "json_schema", "json_schema": named}
