import subprocess
import threading
import time

import psutil
import pytest

from edge_agent.errors import ConfigError
from edge_agent.model.images import open_picture
from edge_agent.sources import live, open_source
from edge_agent.sources.base import FrameRate
from edge_agent.sources.cameras import possible_urls
from support import cameras
from support.cameras import H264, MjpegCamera, RtspCamera, encode, needs_ffmpeg, plain
from support.sampling import Follower, colour_of, picture
from support.waiting import wait_until

RED, BLUE = pytest.approx((255, 0, 0), abs=6), pytest.approx((0, 0, 255), abs=6)
either_camera = pytest.mark.parametrize("Camera", [MjpegCamera, RtspCamera])
pytestmark = pytest.mark.usefixtures("quick_retries")


@needs_ffmpeg
@either_camera
@pytest.mark.parametrize("fault", ["stall", "disconnect"])
def test_a_stream_is_reopened_and_may_change_size(Camera, fault, monkeypatch):
    if fault == "stall":
        monkeypatch.setattr(live, "STALL_S", 2.0)
    with Camera() as camera, Follower(camera.url) as follower:
        assert follower.source.live and colour_of(follower.take()) == RED
        camera.scene = plain("blue", (96, 64))
        getattr(camera, fault)()
        sample = follower.take_until(lambda sample: colour_of(sample) == BLUE)
        assert open_picture(sample.payload).size == (96, 64)


@needs_ffmpeg
@either_camera
def test_an_absent_camera_is_mentioned_once_and_waited_for(Camera, caplog):
    with Camera(on=False) as camera, Follower(camera.url) as follower:

        def switch_on_late():
            wait_until(lambda: caplog.records)
            yield
            yield camera.switch_on()

        assert colour_of(follower.take(switch_on_late())) == RED
        wait_until(lambda: "is sending pictures" in caplog.text)
        assert caplog.text.count("Connection refused") == 1


@needs_ffmpeg
@either_camera
def test_a_password_works_as_pasted_and_is_never_shown(Camera, caplog, capfd):
    with Camera(login="me:hunter2 #/?@+%hunter2") as camera:
        with Follower(camera.url) as follower:
            sample_id = follower.take().id
        with Follower(camera.url.replace("me:", "you:")):
            wait_until(lambda: "401" in caplog.text)
    assert "hunter2" not in sample_id + caplog.text + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("typed", "used"),
    [
        ("RTSP://cam.local/a", "rtsp://cam.local/a"),
        ("rtsp://me:p%40ss@[::1]:554/a", "rtsp://me:p%40ss@[::1]:554/a"),
        ("rtsp://me:p@ss@cam", "rtsp://me:p%40ss@cam"),
        ("rtsp://me:p/s#s@cam:554/a", "rtsp://me:p%2Fs%23s@cam:554/a"),
        ("rtsp://me:12/ss@cam/a", "rtsp://me:12%2Fss@cam/a"),
        ("rtsp://me:p@s/s@cam/a", "rtsp://me:p%40s%2Fs@cam/a"),
        ("http://me:pw@cam:81/v?user=a@b.c", "http://me:pw@cam:81/v?user=a@b.c"),
        ("http://cam/@door/live", "http://cam/@door/live"),
        ("http://cam:81/v?user=a@b.c&x=1", "http://cam:81/v?user=a@b.c&x=1"),
    ],
)
def test_no_part_of_a_password_is_taken_for_the_host(typed, used):
    assert possible_urls(typed)[0] == used


def test_a_slow_reader_gets_the_newest_frame_and_drops_are_counted():
    sent, finish = threading.Event(), threading.Event()

    def connect():
        yield from (b"%d" % number for number in range(1, 31))
        sent.set()
        finish.wait()

    with live.LiveSource("camera", connect, None, lambda: None) as source:
        sent.wait()
        sample = next(iter(source))
        finish.set()
    assert (sample.payload, source.dropped) == (b"30", 29)
    assert sample.id.endswith("-30")


def test_only_frames_that_were_due_count_as_dropped():
    rate, start_s = FrameRate(2), time.monotonic()
    rate.take(start_s)
    assert [rate.missed(30, start_s + after_s) for after_s in (0.51, 0.9, 1.6)] == [0, 0, 2]
    assert rate.missed(0, start_s + 60) == 0


def test_a_camera_whose_frames_are_never_taken_says_so(monkeypatch):
    monkeypatch.setattr(live, "SILENT_S", 0.1)
    with live.LiveSource("camera", lambda: (b"1" for _ in "1"), None, lambda: None) as source:
        wait_until(lambda: "stuck" in (source.trouble() or ""))


def test_picamera_gives_its_jpegs_and_leaves_no_process(rpicam):
    jpeg = picture("red", exif=b"Exif\0\0" + picture("blue"))
    rpicam.show([jpeg])
    with Follower("picamera --rotation 180 -q 70", fps=10) as follower:
        assert [follower.take().payload for _ in range(2)] == [jpeg, jpeg]
    ((pid, arguments),) = rpicam.calls
    assert " ".join(arguments).endswith("--flush -o - --rotation 180 -q 70 --framerate 10")
    wait_until(lambda: not psutil.pid_exists(pid))


def test_picamera_is_restarted_when_absent_or_frozen(rpicam, caplog, monkeypatch):
    with Follower("picamera") as follower:
        wait_until(lambda: len(rpicam.calls) >= 3)
        assert caplog.text.count("no cameras available") == 1
        rpicam.show([picture("red")])
        assert colour_of(follower.take()) == RED
        psutil.Process(rpicam.calls[-1][0]).suspend()
        monkeypatch.setattr(live, "STALL_S", 1.0)
        rpicam.show([picture("blue")])
        follower.take_until(lambda sample: colour_of(sample) == BLUE)


def test_frame_ids_differ_between_runs_even_if_the_clock_repeats(rpicam, monkeypatch):
    rpicam.show([picture()])
    monkeypatch.setattr(time, "time", lambda: 0.0)
    runs = set()
    for _ in range(2):
        with Follower("picamera") as follower:
            runs.add(follower.take().id.rpartition("-")[0])
    assert len(runs) == 2


def test_picamera_without_its_program_is_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ConfigError, match="apt install rpicam-apps"):
        open_source("picamera")


def test_an_absent_usb_camera_is_waited_for_until_idle_stops_the_run(caplog):
    def stop():
        if caplog.records:
            raise InterruptedError

    with open_source("/dev/v4l/by-id/absent", idle=stop) as source, pytest.raises(InterruptedError):
        next(iter(source))
    assert "No such file" in caplog.text


@pytest.mark.parametrize(("own_fps", "fps"), [(30, 10), (25, 10), (29.97, 1), (10, 10), (5, 10)])
def test_the_frame_rate_limit_is_exact(own_fps, fps):
    rate = FrameRate(fps)
    times = [round(index / own_fps, 3) for index in range(round(100 * own_fps))]
    assert sum(map(rate.take, times + times)) == 200 * min(fps, own_fps)


@needs_ffmpeg
@pytest.mark.parametrize("name", ["12:30.MP4", "clip.mkv", "clip.h264"])
def test_a_video_file_gives_every_frame_or_a_rate_in_its_own_time(tmp_path, monkeypatch, name):
    encode(plain(fps=25), "-t", 2, *H264, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    with open_source(name) as source:
        frames = list(source)
    assert [frame.id for frame in frames] == [f"{name}#{number}" for number in range(1, 51)]
    assert colour_of(frames[-1]) == RED and not source.live and source.length in (50, None)
    with open_source(name, fps=1) as source:
        assert [frame.id for frame in source] == [f"{name}#1", f"{name}#26"]


@needs_ffmpeg
@pytest.mark.parametrize(
    ("matrix", "levels"), [("bt709", "tv"), ("bt709", "pc"), ("bt470bg", "pc")]
)
def test_colours_are_true_in_every_video_colour_space(tmp_path, matrix, levels):
    scale = f"format=rgb24,scale=out_color_matrix={matrix[:5]}:out_range={levels},format=yuv420p"
    tags = ["-colorspace", matrix, "-color_range", levels]
    encode(f"{plain('0xC83214')},{scale}", "-frames", 1, *H264, *tags, tmp_path / "a.mp4")
    with open_source(str(tmp_path / "a.mp4")) as source:
        assert colour_of(next(iter(source))) == pytest.approx((200, 50, 20), abs=5)


@needs_ffmpeg
@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_phone_video_is_turned_as_a_player_turns_it(tmp_path, degrees):
    flat, turned, still = tmp_path / "flat.mp4", tmp_path / "turned.mp4", tmp_path / "still.png"
    encode(f"{plain()},drawbox=0:0:80:60:blue:fill", "-frames", 1, *H264, flat)
    flat_matrix = (1 << 16).to_bytes(4) + bytes(12) + (1 << 16).to_bytes(4)
    cos, sin = {90: (0, 1), 180: (-1, 0), 270: (0, -1)}[degrees]
    matrix = b"".join((n << 16).to_bytes(4, signed=True) for n in (cos, sin, 0, -sin, cos))
    turned.write_bytes(matrix.join(flat.read_bytes().rsplit(flat_matrix, 1)))
    subprocess.run([*cameras.FFMPEG, "-i", turned, still], check=True)
    with open_source(str(turned)) as video, open_source(str(still)) as player:
        ours, theirs = next(iter(video)), next(iter(player))
    assert colour_of(ours, (0.25, 0.25)) == RED
    for corner in [(0.25, 0.75), (0.75, 0.25), (0.75, 0.75)]:
        assert colour_of(ours, corner) == pytest.approx(colour_of(theirs, corner), abs=6)


@needs_ffmpeg
def test_a_video_cut_short_gives_what_it_has_and_an_error(tmp_path):
    path = tmp_path / "a.mp4"
    encode("testsrc2=size=160x120", "-t", 2, *H264, "-movflags", "faststart", path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with open_source(str(path)) as source:
        errors = [sample.error for sample in source]
    assert errors.count(None) == len(errors) - 1 > 10
    assert "the video is damaged here: a frame is cut short" in errors


@needs_ffmpeg
def test_a_frame_that_cannot_be_converted_does_not_end_the_run(tmp_path):
    encode(plain(), "-frames", 2, *H264, "-colorspace", "ycgco", tmp_path / "a.mp4")
    with open_source(str(tmp_path / "a.mp4")) as source:
        assert [sample.id for sample in source] == ["a.mp4#1", "a.mp4#2"]


@needs_ffmpeg
def test_a_file_of_sound_is_refused(tmp_path):
    encode("sine", "-t", 0.1, tmp_path / "a.mp4")
    with pytest.raises(ConfigError, match="no pictures"):
        open_source(str(tmp_path / "a.mp4"))
