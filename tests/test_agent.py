import csv
import io
import json
import os
import queue
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image

from edge_agent import Agent
from support.agents import ROWS, clothes, coat_agent, fill_folder, picture
from support.cameras import encode, needs_ffmpeg, plain
from support.mock_server import MockServer, held, reply
from support.servers import running_server
from support.waiting import wait_until

CHECKOUT = Path(__file__).parents[1]
THREADS = ("offload", "deadlines", "upkeep", "delivery")


def local(model):
    return Agent(model=model, policy="always-local")


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def test_every_form_of_a_picture_gets_the_same_answer(tmp_path):
    path = fill_folder(tmp_path, 1) / "0000.png"
    grey = picture()
    forms = [
        grey,
        grey[:, :, None],
        np.dstack([grey] * 3),
        Image.open(path),
        path.read_bytes(),
        path,
        str(path),
    ]
    with local("fashion-small") as agent:
        assert len({agent.classify(form, "x") for form in forms}) == 1
        assert agent.classify(grey).level is not None
        for bad in (grey / 255, np.zeros((0, 0), np.uint8), b"", tmp_path / "absent.png"):
            assert agent.classify(bad).error
        with pytest.raises(TypeError):
            agent.classify({"a": 1})


def test_every_form_of_a_row_gets_the_same_answer():
    row = next(csv.DictReader(ROWS.open()))
    with local("breast-cancer-logistic") as agent:
        values = [float(row[name]) for name in agent.local_model.classifier.features]
        forms = [row, dict(reversed(row.items())), values, np.array(values)]
        assert len({agent.classify(form, "x") for form in forms}) == 1
        assert agent.classify(row).level is not None
        for bad in (values[1:], [*values[1:], np.nan], {"a": 1}):
            assert agent.classify(bad).error


def test_a_reused_buffer_does_not_change_what_is_sent():
    release, buffer = threading.Event(), picture().copy()
    pages = {"/v1/info": held(release, reply(b"", 404))}
    with MockServer(pages=pages) as server, coat_agent(server.url) as agent:
        answer = agent.submit(buffer)
        buffer[:] = 0
        release.set()
        answer.result()
    np.testing.assert_array_equal(Image.open(io.BytesIO(server.posts[0].body)), picture())


def test_threads_get_the_answers_that_one_thread_gets():
    with MockServer() as server, coat_agent(server.url, policy="fixed", thresholds=0.8) as agent:

        def ask(index):
            return agent.classify(picture(index), str(index))

        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(ask, range(200))) == list(map(ask, range(200)))
        assert agent.status()["samples"] == 400


def test_a_callback_may_use_the_agent():
    release, follow_ups = threading.Event(), queue.SimpleQueue()
    with MockServer(held(release)) as server, coat_agent(server.url) as agent:
        for answer in [agent.submit(picture()) for _ in range(8)]:
            answer.add_done_callback(lambda _: follow_ups.put(agent.classify(picture())))
        release.set()
        assert {follow_ups.get(timeout=60).decided_by for _ in range(8)} == {"server"}


def test_a_name_that_is_not_utf_8_spoils_nothing(tmp_path):
    name, output = os.fsdecode(b"caf\xe9.jpg"), tmp_path / "out"
    with Agent(
        model="fashion-small", policy="always-local", output=output, cost_fp=np.float32(1)
    ) as agent:
        assert agent.classify(name, id=name).error
        assert agent.classify(picture()).label
    assert len([*map(json.loads, output.read_text().splitlines())]) == 2


def test_an_unchanged_scene_shares_one_answer_but_never_a_fallback():
    release = threading.Event()
    script = [held(release, reply(b"", 500)), reply()]
    with MockServer(script=script) as server, coat_agent(server.url, repeat_seconds=600) as agent:
        waiting = [agent.submit(picture(), live=True) for _ in range(3)]
        release.set()
        assert [answer.result().decided_by for answer in waiting] == ["fallback"] * 3
        results = [
            answer.result() for answer in [agent.submit(picture(), live=True) for _ in range(9)]
        ]
        assert [result.decided_by for result in results] == ["server"] + ["repeat"] * 8
        assert {result.label for result in results} == {"coat"}
        assert sum(result.cost for result in results) == 0.25
        (coat, *_), (other, *_) = (clothes()[0][clothes()[1] == side] for side in (True, False))
        assert agent.classify(coat, live=True).reason == "visit"
        assert agent.classify(other, live=True).decided_by == "server"
        assert agent.classify(other).decided_by == "server"
    assert len(server.posts) == 4


def test_closing_leaves_no_thread_or_descriptor(tmp_path):
    def held_resources():
        ours = [t for t in threading.enumerate() if t.name in THREADS]
        return len(ours), psutil.Process().num_fds()

    with MockServer() as server:
        _, descriptors = held_resources()
        with coat_agent(server.url, state_dir=tmp_path, output=tmp_path / "out") as agent:
            answers = [agent.submit(picture(index)) for index in range(30)]
        assert {answer.result(0).decided_by for answer in answers} == {"server"}
        wait_until(lambda: held_resources() <= (0, descriptors))
    with pytest.raises(RuntimeError):
        agent.classify(picture())


def test_the_policies_load_without_the_runtime():
    program = (
        "import sys; from edge_agent import Costs, make_policy;"
        "make_policy('hi-bayes', Costs.for_binary()).decide(9); print(*sys.modules)"
    )
    loaded = {name.partition(".")[0] for name in python("-c", program).split()}
    assert "numpy" in loaded
    assert not loaded & {"ai_edge_litert", "tflite_runtime", "PIL", "requests", "msgspec"}


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_python_in_the_docs_runs(page, tmp_path):
    snippets = re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
    assert snippets
    Image.fromarray(picture()).save(tmp_path / "photo.jpg")
    with MockServer(reply({"label": "tench", "channel_cost": 0.3})) as server:
        for snippet in snippets:
            assert python("-c", snippet.replace("http://127.0.0.1:8000", server.url), cwd=tmp_path)


def test_the_inspection_example(tmp_path):
    photos = sorted(fill_folder(tmp_path, 12).iterdir())
    with running_server("--model", "fashion-large") as url:
        printed = python(CHECKOUT / "examples/pass_fail_inspection.py", url, *photos)
    assert set(re.findall(r": (\w+) ", printed)) == {"PASS", "FAIL"}


def test_the_rows_example():
    with running_server("--model", "breast-cancer-logistic") as url:
        printed = python(
            CHECKOUT / "examples/phishing_rows.py", "breast-cancer-logistic", url, ROWS
        )
    assert re.match(r"[1-9]\d of 113 ", printed) and "error" not in printed


@needs_ffmpeg
def test_the_wildlife_example(tmp_path):
    pytest.importorskip("av")
    encode(plain("green"), "-t", 2, tmp_path / "garden.mp4")
    with MockServer(reply({"label": "red fox"})) as server:
        python(
            CHECKOUT / "examples/wildlife_camera.py", tmp_path / "garden.mp4", server.url, tmp_path
        )
    assert len((tmp_path / "sightings.jsonl").read_text().splitlines()) == 4


def test_a_small_score_counts_where_a_miss_is_dear(tmp_path):
    others = dict.fromkeys(("beagle", "pug", "collie", "chow", "basset"), 0.992 / 5)
    (tmp_path / "big.py").write_text(f"classify = lambda image: {others | {'tabby': 0.008}}")
    with running_server("--function", f"{tmp_path}/big.py:classify") as url:
        options = {"model": "mobilenet-v2", "positive": "tabby", "cost_fn": 1000, "cost_offload": 1}
        with coat_agent(url, **options) as agent:
            assert agent.classify(picture()).label == "tabby, tabby cat"
