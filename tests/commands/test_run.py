"""The edge-agent command, end to end, with real models and a real server."""

import csv
import io
import json
import os
import pty
import re
import select
import socket
import subprocess

import numpy as np
import pytest
from PIL import Image

from support.agents import ROWS, clothes, fill_folder, run_agent, start_agent
from support.cameras import RpicamVid
from support.mock_server import MockServer
from support.servers import running_server
from support.waiting import wait_until

LOCAL_ROWS = ["--model", "breast-cancer-logistic", "--policy", "always-local", "--source"]


def accuracy(results, truth):
    return np.mean([result["label"] == truth[result["id"]] for result in results])


def test_the_demo_offloads_over_http_and_its_summary_adds_up(tmp_path):
    done = run_agent("--policy", "hi-lcb-2d", "--limit", 400, "--seed", 1, cwd=tmp_path)
    assert done.returncode == 0
    assert len({result["id"] for result in done.results}) == len(done.results) == 400
    truth = clothes()[1][[int(result["id"].rpartition("-")[2]) for result in done.results]]
    said = np.array([result["positive"] for result in done.results])
    misses, false_alarms = (truth & ~said).sum(), (~truth & said).sum()
    cost = (misses + 0.7 * false_alarms + sum(result["cost"] for result in done.results)) / 400
    row = re.search(r"hi-lcb-2d \(this run\) +100.0% +(\d+) +(\d+) +(\S+)", done.stderr)
    assert [*map(float, row.groups())] == pytest.approx([misses, false_alarms, cost], rel=0.01)
    for words in ("is the demo", "hi-bayes", "always-local", "best fixed", "still exploring"):
        assert words in " ".join(done.stderr.split())
    assert not list(tmp_path.iterdir())


def test_a_folder_is_answered_once_each_recorded_and_replayed(tmp_path):
    folder = fill_folder(tmp_path / "in", 200)
    (folder / "broken.jpg").write_bytes(b"\xff\xd8 not really")
    output, trace = tmp_path / "results.jsonl", tmp_path / "day.csv"
    output.write_bytes(b'{"id": "earlier"}\n{"id": "torn\0\0\0\0')
    with running_server("--model", "fashion-large") as url:
        arguments = ["--model", "fashion-small", "--source", folder, "--server", url]
        done = run_agent(
            *arguments, "--policy", "always-offload", "--output", output, "--record", trace
        )
    assert (done.returncode, done.stdout) == (1, "")
    assert "200 by the server, 1 unreadable" in done.stderr and "the server's tariff" in done.stderr
    earlier, torn, *lines = output.read_text().splitlines()
    assert (earlier, torn) == ('{"id": "earlier"}', '{"id": "torn')
    results = {result["id"]: result for result in map(json.loads, lines)}
    assert len(lines) == len(results) == 201
    assert set(results.pop("broken.jpg")) == {"id", "error"}
    truth = {
        f"{index:04}.png": "coat" if coat else "other" for index, coat in enumerate(clothes()[1])
    }
    assert accuracy(results.values(), truth) > 0.92
    assert min(result["cost"] for result in results.values()) >= 0.3
    replayed = run_agent("replay", trace, "--policy", "always-offload").results
    assert sum(result["positive"] for result in replayed) == sum(
        r["positive"] for r in results.values()
    )


def test_one_offload_at_a_time_gives_the_same_results_in_order():
    with running_server("--answers", ROWS) as url:
        arguments = ["--model", "breast-cancer-logistic", "--source", ROWS, "--server", url]
        arguments += ["--cost-offload", 0.05, "--seed", 3, "--in-flight", 1]
        first, second = (run_agent(*arguments).results for _ in range(2))
    assert first == second
    assert [result["id"] for result in first] == [row["id"] for row in csv.DictReader(ROWS.open())]
    assert {result["decided_by"] for result in first} == {"local", "server"}


def test_only_the_models_columns_leave_the_device():
    with MockServer() as server:
        run_agent(
            *LOCAL_ROWS, ROWS, "--policy", "always-offload", "--server", server.url, "--limit", 1
        )
    header = ROWS.read_text().splitlines()[0].split(",")
    assert set(json.loads(server.posts[0].body)["features"]) == set(header) - {"id", "label"}


def test_piped_rows_are_answered_as_they_arrive_until_sigterm():
    header, row, *_ = ROWS.read_text().splitlines(keepends=True)
    with start_agent(*LOCAL_ROWS, "-", stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(header + row)
        process.stdin.flush()
        assert json.loads(process.stdout.readline())["decided_by"] == "local"
        process.terminate()
        assert process.wait(60) == 0


def test_a_still_camera_pays_once(tmp_path):
    rng, frames = np.random.default_rng(0), []
    scene = np.asarray(Image.fromarray(clothes()[0][0]).resize((320, 240)), float)
    for _ in range(8):
        noisy = (scene + rng.normal(0, 4, scene.shape)).clip(0, 255).astype(np.uint8)
        Image.fromarray(noisy).save(jpeg := io.BytesIO(), "JPEG")
        frames.append(jpeg.getvalue())
    camera = {"PATH": RpicamVid(tmp_path, frames).path}
    with MockServer() as server:
        arguments = ["--model", "fashion-small", "--source", "picamera", "--server", server.url]
        arguments += ["--policy", "always-offload", "--repeat-seconds", 600, "--deadline", 60]
        done = run_agent(*arguments, "--limit", 20, env=camera)
    assert sorted(result["decided_by"] for result in done.results) == ["repeat"] * 19 + ["server"]
    assert (done.returncode, len(server.posts)) == (0, 1)


def test_a_reader_that_leaves_ends_the_run_quietly():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with start_agent("--policy", "always-local", "--limit", 10**7, **pipes) as process:
        process.stdout.readline()
        process.stdout.close()
        assert "Traceback" not in process.stderr.read()
        assert process.wait(60) == 0


def test_a_stalled_reader_cannot_hold_up_a_stop(tmp_path):
    arguments = ["--policy", "always-local", "--limit", 10**7, "--state-dir", tmp_path]
    reader, writer = os.pipe()
    with start_agent(*arguments, stdout=writer) as process:
        wait_until(lambda: not select.select([], [writer], [], 0)[1])
        process.terminate()
        assert process.wait(60) == 0
    os.close(reader)
    os.close(writer)
    assert json.loads(run_agent("status", "--json", "--state-dir", tmp_path).stdout)["samples"] > 0


def test_a_stop_before_any_input_is_clean(tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := str(tmp_path / "notify"))
        environment = os.environ | {"NOTIFY_SOCKET": address}
        with start_agent(*LOCAL_ROWS, "-", stdin=subprocess.PIPE, env=environment) as process:
            assert systemd.recv(99) == b"READY=1"
            process.terminate()
            assert process.wait(60) == 0


def test_a_service_waits_for_a_drive_that_is_not_mounted_yet(tmp_path):
    arguments = ["--model", "fashion-small", "--policy", "always-local", "--watch", "--source"]
    service = {"NOTIFY_SOCKET": str(tmp_path / "notify")}
    assert run_agent(*arguments, tmp_path / "drive", env=service).returncode == 75
    assert run_agent(*arguments, tmp_path / "drive").returncode == 78


def test_a_full_disk_is_said_once_and_classification_goes_on(tmp_path):
    folder = fill_folder(tmp_path / "in", 5)
    arguments = ["--model", "fashion-small", "--policy", "always-local", "--source", folder]
    done = run_agent(*arguments, "--output", "/dev/full")
    assert done.returncode == 1
    assert done.stderr.count("No space left") == 1
    assert "5 answered locally; 5 lost" in done.stderr


def test_a_terminal_gets_readable_lines_with_harmless_names(tmp_path):
    folder = fill_folder(tmp_path / "in", 1)
    (folder / "0000.png").rename(folder / "\x1b[2Jcoat.png")
    screen, terminal = pty.openpty()
    arguments = ["--model", "fashion-small", "--policy", "always-local", "--source", folder]
    assert start_agent(*arguments, stdout=terminal).wait(60) == 0
    assert re.fullmatch(r"\\x1b\[2Jcoat.png +\w+ +local \(\w+\)\s+", os.read(screen, 999).decode())
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("--token hunter2", 2, "unrecognized arguments: --token"),
        ("--model fashion-small --source . --watch", 78, "--server"),
        ("--source .", 78, "--server"),
        ("--model fashion-small", 78, "--source"),
        ("--positive cat", 78, "demo"),
        ("--policy offline-optimal", 78, "hi-bayes"),
    ],
)
def test_wrong_usage_and_missing_parts(arguments, status, words):
    done = run_agent(*arguments.split())
    assert (done.returncode, done.stdout) == (status, "")
    assert words in done.stderr.splitlines()[-1] and "hunter2" not in done.stderr
    assert status == 2 or len(done.stderr.splitlines()) == 1


def test_the_papers_model_gains_from_a_real_server(shared_data):
    folder, models = shared_data / "images/imagewoof", shared_data / "models"
    truth = {row["file"]: row["name"] for row in csv.DictReader((folder / "labels.csv").open())}
    with running_server("--model", models / "mobilenet_v2_1.0_224_quant.tflite") as url:
        results = run_agent(
            *("--model", models / "mobilenet_v1_0.25_224_quant.tflite", "--source", folder),
            *("--server", url, "--policy", "hedge-hi-restart", "--cost-offload", 0.3, "--seed", 1),
            *("--deadline", 60),
        ).results
    local = np.mean([result["local_label"] == truth[result["id"]] for result in results])
    assert local == pytest.approx(0.40, abs=0.02)
    assert accuracy(results, truth) >= local + 0.08


def test_phishing_rows_through_a_trained_model_and_the_server(shared_data, tmp_path):
    pytest.importorskip("ai_edge_litert", reason="training needs LiteRT")
    header, *rows = (shared_data / "tables/phishing.csv").read_text().splitlines(keepends=True)
    np.random.default_rng(0).shuffle(rows)
    train, test, model = tmp_path / "train.csv", tmp_path / "test.csv", tmp_path / "model.tflite"
    train.write_text(header + "".join(rows[:5000]))
    test.write_text(header + "".join(rows[5000:]))
    assert run_agent("train", train, "--label", "phishing", "--output", model).returncode == 0
    with running_server("--answers", test, "--label-column", "phishing") as url:
        arguments = ["--model", model, "--source", test, "--server", url, "--deadline", 60]
        results = run_agent(*arguments, "--policy", "hi-lcb-2d").results
    truth = {str(number): row.strip()[-1] for number, row in enumerate(rows[5000:], 1)}
    assert len(results) == 5000
    assert {result["decided_by"] for result in results} == {"local", "server"}
    assert accuracy(results, truth) > 0.98
