"""Framing, polling, logins and certificates, over real sockets."""

import gzip
import logging
import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice

import pytest
import trustme

from edge_agent.errors import ConfigError
from edge_agent.sources import http_camera, live
from edge_agent.sources.cameras import open_camera
from edge_agent.sources.trust import Trust
from support.agents import run_agent
from support.cameras import H264, HttpCamera, RtspCamera, encode, needs_ffmpeg, plain
from support.sampling import colour_of, picture
from support.waiting import wait_until

pytestmark = pytest.mark.usefixtures("quick_retries")

JPEG = picture("red", exif=b"Exif\0\0" + picture("blue"))
PNG = picture("red", format="PNG")
RED = pytest.approx((255, 0, 0), abs=6)
MULTIPART = "Content-Type: multipart/x-mixed-replace;boundary=frame"
CHUNKED, IS_JPEG = "Transfer-Encoding: chunked", "Content-Type: image/jpeg"
PART = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%s" % (len(JPEG), JPEG)


def reply(body, *headers, sized=False):
    if CHUNKED in headers:
        pieces = [body[at : at + 500] for at in range(0, len(body), 500)]
        body = b"".join(b"%x\r\n%s\r\n" % (len(piece), piece) for piece in [*pieces, b""])
    length = [f"Content-Length: {len(body)}"] * sized
    return "\r\n".join(["HTTP/1.1 200 OK", *headers, *length, "", ""]).encode() + body


SnapshotCamera = partial(HttpCamera, reply=reply(JPEG, IS_JPEG, sized=True))
either_camera = pytest.mark.parametrize(
    "Camera", [SnapshotCamera, pytest.param(RtspCamera, marks=needs_ffmpeg)], ids=["http", "rtsp"]
)


@pytest.fixture
def watch(caplog):
    """The first samples from a URL, or the complaint that comes in their place."""

    def complain():
        for record in caplog.records:
            if record.levelno >= logging.WARNING:
                raise InterruptedError(record.getMessage())

    def watch(url, count=1, fps=None, **options):
        caplog.clear()
        with open_camera(url, fps, complain, **options) as source:
            samples = list(islice(source, count))
            complain()
            return samples

    return watch


@pytest.mark.parametrize(
    "stream",
    [
        reply((PART + b"\r\n--frame\r\n") * 2, MULTIPART, CHUNKED)[:-5],
        reply((PART + b"\r\n--frame\r\n") * 2, MULTIPART),
        reply((b"--other\r\n\r\n" + JPEG) * 2, MULTIPART),
        reply((b"--frame\r\nContent-Length: 7\r\n\r\n" + JPEG) * 2, "Content-Type: text/plain"),
        reply(JPEG * 2, "Content-Type: video/x-motion-jpeg"),
    ],
    ids=["esp32-cam", "tasmota", "wrong boundary", "wrong length and type", "bare"],
)
def test_a_stream_gives_frames_however_it_is_framed(stream, watch):
    with HttpCamera(reply=stream, keeps_alive=True) as camera:
        assert watch(camera.url)[0].payload == JPEG
    assert camera.answers == 1


@pytest.mark.parametrize(
    ("still", "keeps_alive", "expected"),
    [
        (reply(JPEG, IS_JPEG, sized=True), True, JPEG),
        (reply(JPEG, IS_JPEG, sized=True), False, JPEG),
        (reply(JPEG, IS_JPEG, CHUNKED), True, JPEG),
        (reply(JPEG, IS_JPEG), True, JPEG),
        (reply(JPEG), False, JPEG),
        (reply(JPEG + picture("green"), IS_JPEG, sized=True), True, JPEG),
        (reply(gzip.compress(JPEG), "Content-Encoding: gzip", sized=True), True, JPEG),
        (reply(b"--frame\r\n" + PART + b"\r\n--frame--\r\n", MULTIPART), False, JPEG),
        (reply(PART, MULTIPART, CHUNKED)[:-5], False, JPEG),
        (reply(PNG, "Content-Type: image/png", CHUNKED), True, PNG),
    ],
    ids=["sized", "closed", "chunked", "open", "bare", "mpo", "gzip", "part", "cut", "png"],
)
def test_a_snapshot_is_polled_quietly_however_it_is_framed(still, keeps_alive, expected, watch):
    with HttpCamera(reply=still, keeps_alive=keeps_alive) as camera:
        assert [sample.payload for sample in watch(camera.url, 3, fps=100)] == [expected] * 3


@pytest.mark.parametrize(("fps", "rest_s"), [(0.001, 1000), (None, 0.5)])
def test_the_rest_between_snapshots_follows_fps(fps, rest_s, monkeypatch):
    monkeypatch.setattr(http_camera.time, "monotonic", lambda: 0.0)
    with SnapshotCamera() as camera:
        frames = http_camera.http_frames(camera.url, Trust(), fps)
        assert list(islice(filter(None, frames), 2)) == [JPEG, rest_s]
    assert camera.answers == 1


def test_a_rest_is_no_stall_and_ends_on_closing(monkeypatch, watch):
    with SnapshotCamera() as camera:
        threads_before = set(threading.enumerate())
        watch(camera.url, fps=0.001)
        wait_until(lambda: threads_before.issuperset(threading.enumerate()))
        assert camera.answers == 1
        monkeypatch.setattr(live, "STALL_S", 1.0)
        assert len(watch(camera.url, 2, fps=0.8)) == 2


def test_an_endless_picture_is_cut_off(monkeypatch, watch):
    monkeypatch.setattr(http_camera, "MAX_FRAME_BYTES", 100_000)
    camera = HttpCamera(reply=reply(PNG + bytes(200_000)), keeps_alive=True)
    with camera, pytest.raises(InterruptedError, match=r"over 0\.1 MB"):
        watch(camera.url)


@contextmanager
def serving(folder, tls=None):
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}"
        server.shutdown()


@needs_ffmpeg
@pytest.mark.filterwarnings("ignore:The demuxer did not use")
@pytest.mark.parametrize("name", ["live.flv", "live.m3u8"])
def test_other_video_over_https_plays(name, tmp_path, authority):
    encode(plain(), "-t", 1, *H264, tmp_path / name)
    with (
        serving(tmp_path, showing(authority.issue_cert("127.0.0.1"))) as url,
        open_camera(f"{url}/{name}", None, lambda: None, ca_file=tmp_path / "ca.pem") as source,
    ):
        assert colour_of(next(iter(source))) == RED


@either_camera
@pytest.mark.parametrize("digest", [False, True])
@pytest.mark.parametrize("password", ["Garden%2024", "Garden 24"])
def test_a_percent_sign_may_be_itself_or_an_escape(Camera, digest, password, watch):
    with Camera(login=f"me:{password}", digest=digest) as camera:
        assert colour_of(watch(camera.url.replace(password, "Garden%2024"))[0]) == RED
    assert bool(camera.refused_logins) == ("%" in password)


def test_the_password_that_worked_is_tried_first_after_an_outage():
    broken_off = reply((PART + b"\r\n--frame\r\n") * 2, MULTIPART)
    with (
        HttpCamera(reply=broken_off, login="me:Garden%2024") as camera,
        open_camera(camera.url, None, lambda: None),
    ):
        wait_until(lambda: camera.answers >= 3)
    assert camera.refused_logins == 1


@either_camera
def test_a_password_in_a_file_is_taken_exactly(Camera, tmp_path, watch):
    password, file = " %41:ü@/+ ", tmp_path / "password"
    file.write_bytes(f"{password}\r\n".encode())
    with Camera(login=f"me:{password}") as camera:
        assert watch(camera.url.replace(f":{password}", ""), password_file=file)
        assert not camera.refused_logins
        with pytest.raises(ConfigError, match="USER@HOST"):
            watch(camera.url.replace(f"me:{password}@", ""), password_file=file)


@pytest.mark.parametrize(
    "answer", [b"", b"nonsense\r\n", reply(b"", "Content-Type: multipart/x", "no colon")]
)
def test_a_password_in_the_query_is_never_logged(answer, watch, caplog):
    caplog.set_level(logging.DEBUG)
    with HttpCamera(reply=answer) as camera, pytest.raises(InterruptedError):
        watch(camera.url + "?usr=me&p=hunter2")
    assert "hunter2" not in caplog.text


@pytest.fixture
def authority(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    return authority


def showing(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certificate.configure_cert(context)
    return context


@either_camera
def test_a_certificate_must_be_in_the_systems_store_unless_told(
    Camera, authority, tmp_path, watch, monkeypatch, recwarn
):
    with Camera(tls=showing(authority.issue_cert("127.0.0.1"))) as camera:
        with pytest.raises(InterruptedError, match=r"certificate is not trusted.*--camera-ca-file"):
            watch(camera.url)
        assert watch(camera.url, ca_file=tmp_path / "ca.pem")
        assert watch(camera.url, verify=False)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        assert watch(camera.url)
    assert not [warning for warning in recwarn if "verif" in str(warning.message)]


@either_camera
def test_only_the_cameras_own_certificate_passes_under_another_name(
    Camera, authority, tmp_path, watch
):
    own = authority.issue_cert("ipcam.example")
    own.cert_chain_pems[0].write_to_path(tmp_path / "own.pem")
    with Camera(tls=showing(own)) as camera:
        assert watch(camera.url, ca_file=tmp_path / "own.pem")
        with pytest.raises(InterruptedError, match="mismatch"):
            watch(camera.url, ca_file=tmp_path / "ca.pem")
        camera.tls = showing(authority.issue_cert("127.0.0.1"))
        with pytest.raises(InterruptedError, match="not trusted"):
            watch(camera.url, ca_file=tmp_path / "own.pem")


@either_camera
def test_a_self_signed_certificate_from_the_factory_can_be_trusted(Camera, tmp_path, watch):
    key, certificate = tmp_path / "key.pem", tmp_path / "own.pem"
    make = ["openssl", "req", "-x509", "-nodes", "-newkey", "ed25519", "-subj", "/CN=IP Camera"]
    subprocess.run([*make, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with Camera(tls=context) as camera:
        assert watch(camera.url, ca_file=certificate)


@needs_ffmpeg
def test_ffmpeg_checks_the_certificate_on_its_own_connection(authority, tmp_path, watch):
    class Impostor(RtspCamera):
        """It lets the first handshakes through to the real camera."""

        def get_request(self):
            self.tls = contexts.pop(0) if contexts else self.tls
            return super().get_request()

    real, false = (showing(each.issue_cert("127.0.0.1")) for each in (authority, trustme.CA()))
    contexts = [real, real, false]
    with Impostor(tls=real) as camera, pytest.raises(InterruptedError, match="Input/output"):
        watch(camera.url, ca_file=tmp_path / "ca.pem")


def test_a_redirect_from_plain_http_is_held_to_the_same_trust(authority, tmp_path, watch):
    with SnapshotCamera(tls=showing(authority.issue_cert("127.0.0.1"))) as secure:
        moved = f"HTTP/1.0 302 Found\r\nLocation: {secure.url}\r\n\r\n"
        with HttpCamera(reply=moved.encode()) as camera:
            with pytest.raises(InterruptedError, match="certificate is not trusted"):
                watch(camera.url)
            assert watch(camera.url, ca_file=tmp_path / "ca.pem")[0].payload == JPEG


def test_a_file_without_a_certificate_is_refused(tmp_path, watch):
    (tmp_path / "ca.pem").write_text("nothing")
    with pytest.raises(ConfigError, match="--camera-ca-file a PEM file"):
        watch("https://127.0.0.1:1/", ca_file=tmp_path / "ca.pem")


@pytest.mark.parametrize("command", [(), ("check",)])
def test_the_commands_take_the_cameras_options(command, authority, tmp_path):
    (tmp_path / "password").write_text("Garden%2024\n")
    trust = ["--no-camera-verify"] if command else ["--camera-ca-file", tmp_path / "ca.pem"]
    tls = showing(authority.issue_cert("127.0.0.1"))
    with SnapshotCamera(login="me:Garden%2024", tls=tls) as camera:
        done = run_agent(
            *(*command, "--model", "fashion-small", "--policy", "always-local", "--limit", 1),
            *("--source", camera.url.replace(":Garden%2024", ""), *trust),
            *("--camera-password-file", tmp_path / "password"),
        )
    assert done.returncode == 0 and camera.answers and "Warning" not in done.stderr
