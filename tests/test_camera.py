"""The whole job of a fixed camera, from its source to its events."""

import io
import json
import os
import subprocess
import sys
import threading

import pytest
from matplotlib.cbook import get_sample_data
from PIL import ExifTags, Image, ImageChops

from edge_agent import Agent
from edge_agent.events import alerts
from edge_agent.pipeline import upkeep
from edge_agent.sources import live
from support.agents import coat_agent, picture
from support.cameras import FFMPEG, H264, HttpCamera, needs_ffmpeg
from support.mock_server import MockServer, reply
from support.outcomes import lines_of
from support.sampling import picture as plain_picture
from support.servers import running_server
from support.waiting import wait_until


@pytest.fixture
def events(tmp_path):
    return tmp_path / "events.jsonl"


@pytest.fixture
def alerts_in(events, monkeypatch):
    monkeypatch.setattr(upkeep, "TICK_S", 0.02)
    for name, rule in alerts.RULES.items():
        monkeypatch.setitem(alerts.RULES, name, type(rule)(0, 0, rule.all_clear))
    return lambda: [(e["problem"], e["active"]) for e in lines_of(events) if e["type"] == "alert"]


@needs_ffmpeg
def test_each_dog_is_told_once_with_its_picture_and_a_cat_is_not(shared_data, tmp_path, events):
    scene = [shared_data.parent / "gate_scene.py", tmp_path, "--minutes", "3", "--size", "320x240"]
    subprocess.run([sys.executable, *scene], check=True)
    options = {"model": "mobilenet-v2", "cost_fn": 20, "cost_fp": 2, "cost_offload": 0.2, "seed": 0}
    options |= {"source": str(tmp_path / "gate.avi"), "events": events, "deadline": 60}
    with (
        running_server("--answers", tmp_path / "answers.csv") as url,
        MockServer() as phone,
        Agent(tmp_path / "dogs.yaml", server=url, webhook=phone.url, **options) as agent,
    ):
        agent.run()
        wait_until(lambda: len(phone.posts) == 2)
    dogs = [visit for visit in json.loads((tmp_path / "visits.json").read_text()) if visit["dog"]]
    started = [event for event in lines_of(events) if event["type"] == "visit_started"]
    for dog, event, post in zip(dogs, started, phone.posts, strict=True):
        assert 0 <= int(event["id"].partition("#")[2]) - dog["first"] <= 4
        assert Image.open(io.BytesIO(post.body)).size == (320, 240)
    assert agent.status()["samples"] == 360 and agent.status()["offloads"] <= 30


@needs_ffmpeg
@pytest.mark.parametrize("coding", [H264, ["-c:v", "mjpeg"]])
@pytest.mark.parametrize(("repeat_seconds", "looks"), [(10, [1, 11, 21]), (0, range(1, 31))])
def test_a_video_is_gated_in_its_own_time(tmp_path, coding, repeat_seconds, looks):
    video, output = tmp_path / "still.mkv", tmp_path / "results.jsonl"
    film = ["-f", "lavfi", "-i", "color=red:64x48:rate=1:duration=30"]
    subprocess.run([*FFMPEG, *film, *coding, video], check=True)
    options = {"source": str(video), "output": output, "repeat_seconds": repeat_seconds}
    with Agent(model="fashion-small", policy="always-local", **options) as agent:
        agent.run()
    expected = ["local" if number in looks else "repeat" for number in range(1, 31)]
    assert [result["decided_by"] for result in lines_of(output)] == expected


@pytest.mark.parametrize("subsampling", ["4:2:0", "4:2:2"])
def test_the_model_sees_a_frame_as_it_would_a_photo_and_rests_after_a_change(subsampling):
    with get_sample_data("grace_hopper.jpg") as file:
        view = Image.open(file).resize((1920, 1080))
    frames = []
    for shift in [0, 0, 150, 300, 450, 600, *[750] * 6]:
        ImageChops.offset(view, shift, 0).save(
            file := io.BytesIO(), "JPEG", subsampling=subsampling
        )
        frames.append(file.getvalue())
    with Agent(model="mobilenet-v2", policy="always-local") as agent:
        gated = [agent.classify(frame, live=True) for frame in frames]
        photos = [agent.classify(frame) for frame in frames]
    assert [result.level for result in gated] == [result.level for result in photos]
    assert [result.reason == "unchanged" for result in gated[:7]] == [False, True] + [False] * 5
    assert all(result.reason == "unchanged" for result in gated[-3:])


@pytest.mark.parametrize("has_exif", [True, False])
def test_a_trail_cameras_photos_are_grouped_by_their_own_times(tmp_path, events, has_exif):
    (card := tmp_path / "card").mkdir()
    for number, (minute, second) in enumerate([(0, 0), (0, 2), (0, 40), (30, 0), (30, 1)]):
        tags, path = Image.Exif(), card / f"{number}.jpg"
        taken = {ExifTags.Base.DateTimeOriginal: f"2024:05:01 03:{minute:02}:{second:02}"}
        tags[ExifTags.IFD.Exif] = taken if has_exif else {}
        Image.fromarray(picture(number)).save(path, exif=tags)
        if not has_exif:
            os.utime(path, (0, 60 * minute + second))
    with MockServer() as server, coat_agent(server.url, source=str(card), events=events) as agent:
        agent.run()
    visits = [(e["first"], e["last"], e["seconds"]) for e in lines_of(events)[1::2]]
    assert visits == [("0.jpg", "2.jpg", 40), ("3.jpg", "4.jpg", 1)]


def test_a_silent_camera_raises_an_alert_until_it_is_back(events, alerts_in, monkeypatch):
    for name, seconds in {"SILENT_S": 0.5, "FIRST_RETRY_S": 0.01, "LAST_RETRY_S": 0.01}.items():
        monkeypatch.setattr(live, name, seconds)
    options = {"model": "fashion-small", "policy": "always-local", "events": events, "fps": 50}
    with HttpCamera() as camera, Agent(source=camera.url, **options) as agent:
        threading.Thread(target=agent.run).start()
        wait_until(lambda: alerts_in() == [("source", True)])
        camera.reply = b"HTTP/1.0 200 OK\r\nContent-Type: image/jpeg\r\n\r\n" + plain_picture()
        wait_until(lambda: ("source", False) in alerts_in())


def test_a_dead_link_raises_an_alert_until_it_answers(events, alerts_in):
    with MockServer(reply(status=500)) as server, coat_agent(server.url, events=events) as agent:
        wait_until(lambda: agent.classify(picture()) and alerts_in() == [("link", True)])
        server.respond = reply()
        wait_until(lambda: agent.classify(picture()) and ("link", False) in alerts_in())


def test_lost_results_raise_an_alert(events, alerts_in):
    options = {"policy": "always-local", "output": "/dev/full", "events": events}
    with Agent(model="fashion-small", **options) as agent:
        agent.classify(picture())
        wait_until(lambda: alerts_in() == [("results", True), ("results", False)])
