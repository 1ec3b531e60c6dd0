"""The Open Inference Protocol, against a mock. scripts/check_engines.py uses real engines."""

import base64
import io
import json

import numpy as np
import pytest
from PIL import Image

from edge_agent import ConfigError
from support.agents import coat_agent, picture
from support.mock_server import MockServer, reply


def engine(datatype="UINT8", shape=(-1, 28, 28, 1), output=("FP32", [0.25, 0.75]), binary=False):
    inputs = [{"name": "x", "datatype": datatype, "shape": list(shape)}] if shape else []
    pages = {
        "/v2": reply({"extensions": ["binary_tensor_data"] * binary}),
        "/v2/models/m": reply({"name": "m", "inputs": inputs}),
    }
    outputs = [{"name": "y", "datatype": output[0], "shape": [1, 2], "data": output[1]}]
    return MockServer(reply({"outputs": outputs}), pages=pages)


@pytest.fixture
def ask(tmp_path):
    (tmp_path / "labels.txt").write_text("other\ncoat\n")

    def ask(server, **options):
        options = {"cost_offload": 0.1, "server_labels": tmp_path / "labels.txt"} | options
        with server, coat_agent(server.url + "/v2/models/m", **options) as agent:
            result = agent.classify(picture())
            agent.classify(picture())
            return result

    return ask


def test_a_float_model_gets_its_own_normalisation_and_layout(ask):
    server = engine("FP32", [-1, 3, 28, 28])
    assert ask(server, server_mean=[0, 100, 200], server_std=50).cost == 0.1
    assert server.posts[0].path == "/v2/models/m/infer"
    (tensor,) = json.loads(server.posts[0].body)["inputs"]
    expected = (picture()[None] - np.array([0, 100, 200])[:, None, None]) / 50
    np.testing.assert_allclose(np.reshape(tensor["data"], tensor["shape"])[0], expected, atol=1e-4)


def test_tensors_and_files_go_as_binary_where_the_server_offers_it(ask):
    def binary_part(server):
        ask(server)
        post = server.posts[0]
        length = int(post.headers["Inference-Header-Content-Length"])
        (tensor,) = json.loads(post.body[:length])["inputs"]
        assert tensor["parameters"]["binary_data_size"] == len(post.body) - length
        return post.body[length:]

    assert binary_part(engine(binary=True)) == picture().tobytes()
    file = binary_part(engine("BYTES", [-1], binary=True))
    assert int.from_bytes(file[:4], "little") == len(file) - 4
    np.testing.assert_array_equal(Image.open(io.BytesIO(file[4:])), picture())


@pytest.mark.parametrize("shape", [[3, 28, 28], [28, 28, 3], [1, 28, 28], [28, 28, 1], [28, 28]])
def test_a_model_without_a_batch_gets_one_picture(ask, shape):
    server = engine("UINT8", shape)
    assert ask(server).decided_by == "server"
    (tensor,) = json.loads(server.posts[0].body)["inputs"]
    sent = np.reshape(tensor["data"], tensor["shape"])
    assert tensor["shape"] == shape
    np.testing.assert_array_equal(
        sent[0] if shape[0] < 28 else np.atleast_3d(sent)[..., 0], picture()
    )


def binary_reply(*outputs):
    described = [
        {"name": "é", "datatype": datatype, "parameters": {"binary_data_size": len(raw)}}
        for datatype, raw in outputs
    ]
    header = json.dumps({"outputs": described}, ensure_ascii=False).encode()
    return header + b"".join(raw for _, raw in outputs)


HALVES = np.float16([0.25, 0.75]).tobytes()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (binary_reply(("FP16", HALVES)), "coat"),
        (binary_reply(("INT64", bytes(8)), ("FP16", HALVES), ("BOOL", b"\1")), "coat"),
        (binary_reply(("BF16", b"\x80\xbf\x00\x3f")), "coat"),
        (binary_reply(("FP32", np.float32([3, -1]).tobytes())), "other"),
        (binary_reply(("INT32", b"\1\0\0\0")), "coat"),
        (binary_reply(("BYTES", b"\4\0\0\0coat")), "coat"),
        (binary_reply(("FP16", HALVES))[:-2], "malformed"),
        (binary_reply(("FP32", b"odd")), "malformed"),
        (binary_reply(("FP8", b"??")), "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_outputs_are_asked_for_and_read_as_binary(ask, body, expected):
    server = engine(binary=True)
    server.respond = reply(body)
    result = ask(server)
    assert (result.label if result.decided_by == "server" else result.reason) == expected
    assert b'"parameters":{"binary_data_output":true}' in server.posts[0].body


def test_openvino_gets_binary_though_it_lists_no_extensions(ask):
    """It names itself so, takes BYTES in JSON for plain text, and answers in JSON."""
    server = engine("FP32", [1, 224, 224, 3])
    server.pages["/v2"] = reply({"name": "OpenVINO Model Server", "version": "2024.5"})
    assert ask(server, server_input="x BYTES 1").label == "coat"
    post = server.posts[0]
    file = post.body[int(post.headers["Inference-Header-Content-Length"]) + 4 :]
    np.testing.assert_array_equal(Image.open(io.BytesIO(file)), picture())


def test_a_file_goes_as_base64_otherwise(ask):
    server = engine(shape=None)
    ask(server, server_input="image BYTES 1")
    (tensor,) = json.loads(server.posts[0].body)["inputs"]
    np.testing.assert_array_equal(
        Image.open(io.BytesIO(base64.b64decode(tensor["data"][0]))), picture()
    )


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (("FP32", [0.25, 0.75]), "coat"),
        (("FP32", [[10.9, 3.7]]), "other"),
        (("FP64", [0.2]), "other"),
        (("INT64", [1]), "coat"),
        (("BYTES", ["coat"]), "coat"),
        (("INT64", [-1]), "malformed"),
        (("FP32", []), "malformed"),
        (("FP32", [None, "x"]), "malformed"),
    ],
)
def test_every_usual_kind_of_output(ask, output, expected):
    result = ask(engine(output=output))
    assert (result.label if result.decided_by == "server" else result.reason) == expected


@pytest.mark.parametrize(
    ("model", "options", "remedy"),
    [
        ({}, {"cost_offload": None}, "--cost-offload"),
        ({}, {"server_labels": None}, "--server-labels"),
        ({"datatype": "FP32"}, {}, "--server-mean"),
        ({"shape": None}, {}, "--server-input"),
        ({"shape": [-1, -1, -1, 3]}, {}, "--server-input"),
        ({"shape": [-1, 30]}, {}, "a model for images"),
        ({"output": ("FP32", [0.1] * 5)}, {}, "5 classes"),
    ],
)
def test_what_cannot_be_known_is_asked_for(ask, model, options, remedy):
    with pytest.raises(ConfigError, match=remedy):
        ask(engine(**model), **options)
