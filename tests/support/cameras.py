"""Cameras on loopback, with pictures that a real ffmpeg encodes, and a stand-in rpicam-vid."""

import base64
import hashlib
import os
import re
import shutil
import socket
import socketserver
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import pytest

needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="ffmpeg is not installed")

FFMPEG = ["ffmpeg", "-v", "error", "-nostdin"]
H264 = ["-c:v", "libx264", "-preset", "ultrafast", "-tune", "zerolatency", "-pix_fmt", "yuv420p"]


def plain(colour="red", size=(160, 120), fps=20):
    """A scene of one colour, as an ffmpeg filter graph."""
    return f"color={colour}:size={size[0]}x{size[1]}:rate={fps}"


def encode(scene, *output):
    subprocess.run([*FFMPEG, "-f", "lavfi", "-i", scene, *map(str, output)], check=True)


@contextmanager
def _filming(scene, *output):
    command = [*FFMPEG, "-re", "-f", "lavfi", "-i", scene, "-threads", "1", *output]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


class _Camera(socketserver.ThreadingTCPServer):
    """Use it in a `with` block. It has its port at once, but refuses connections while it is off.

    `scene` applies from the next connection. `login` is "user:password". `tls` is a server's
    SSLContext.
    """

    scheme = ""

    def __init__(self, scene=None, login=None, on=True, tls=None, digest=False):
        super().__init__(("127.0.0.1", 0), _Viewer, bind_and_activate=False)
        self.server_bind()
        self.scene = scene or plain()
        self.login = login
        self.tls, self.digest = tls, digest
        self.connections = self.refused_logins = 0
        self._faults = []
        self._on = False
        if on:
            self.switch_on()

    @property
    def url(self):
        login = f"{self.login}@" if self.login else ""
        scheme = self.scheme + "s" * bool(self.tls)
        return f"{scheme}://{login}127.0.0.1:{self.server_address[1]}/stream"

    @property
    def challenge(self):
        digest = 'Digest realm="camera", nonce="once", qop="auth"'
        return "WWW-Authenticate: " + (digest if self.digest else 'Basic realm="camera"')

    def get_request(self):
        connection, address = super().get_request()
        if self.tls:
            connection = self.tls.wrap_socket(connection, True, do_handshake_on_connect=False)
        return connection, address

    def switch_on(self):
        self.server_activate()
        self._on = True
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def stall(self):
        """Stop sending to the present viewers, but keep their connections open."""
        for stalled, _ in self._faults:
            stalled.set()

    def disconnect(self):
        for _, ended in self._faults:
            ended.set()

    def __exit__(self, *_):
        if self._on:
            self.shutdown()
        self._on = False
        self.disconnect()
        self.server_close()

    def admits(self, method, headers):
        if self.login is None or "authorization" not in headers:
            return self.login is None
        offered = headers["authorization"]
        if self.digest:
            got = dict(re.findall(r'(\w+)="?([^",]*)', offered))
            secret = _md5(self.login.replace(":", ":camera:", 1))
            counted = f"once:{got.get('nc')}:{got.get('cnonce')}:auth"
            request = _md5(f"{method}:{got.get('uri')}")
            is_right = got.get("response") == _md5(f"{secret}:{counted}:{request}")
        else:
            is_right = offered == "Basic " + base64.b64encode(self.login.encode()).decode()
        self.refused_logins += not is_right
        return is_right

    def relay(self, read, connection):
        stalled, ended = threading.Event(), threading.Event()
        self._faults.append((stalled, ended))
        self.connections += 1
        while self._on and not ended.is_set() and (block := read()):
            if not stalled.is_set():
                connection.sendall(block)


def _md5(text):
    return hashlib.md5(text.encode()).hexdigest()


class _Viewer(socketserver.StreamRequestHandler):
    timeout = 30

    def handle(self):
        with suppress(OSError):
            self.server.serve(self)

    def read_request(self):
        method, headers = self.rfile.readline().decode().partition(" ")[0], {}
        while line := self.rfile.readline().decode().strip():
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        return method, headers

    def reply(self, *lines, body=""):
        self.wfile.write("\r\n".join([*lines, "", body]).encode())


class HttpCamera(_Camera):
    """Answers each request with the bytes of `reply`, and then hangs up unless told not to."""

    scheme = "http"
    daemon_threads = True

    def __init__(self, scene=None, *, reply=b"", keeps_alive=False, **options):
        self.reply, self.keeps_alive = reply, keeps_alive
        self.answers = 0
        super().__init__(scene, **options)

    def serve(self, viewer):
        while (request := viewer.read_request())[0]:
            if not self.admits(*request):
                viewer.reply("HTTP/1.0 401 Unauthorized", self.challenge, "Content-Length: 0")
                return
            self.answers += 1
            self.answer(viewer)
            if not self.keeps_alive:
                return

    def answer(self, viewer):
        viewer.wfile.write(self.reply)


class MjpegCamera(HttpCamera):
    def answer(self, viewer):
        viewer.reply("HTTP/1.0 200 OK", "Content-Type: multipart/x-mixed-replace;boundary=ffmpeg")
        with _filming(self.scene, "-pix_fmt", "yuvj420p", "-f", "mpjpeg", "-") as ffmpeg:
            self.relay(ffmpeg.stdout.read1, viewer.connection)


class RtspCamera(_Camera):
    """H.264 in ffmpeg's RTP packets, interleaved on the RTSP connection."""

    scheme = "rtsp"
    _SDP = (
        "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
        "m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\n"
    )

    def serve(self, viewer):
        method = None
        while method not in ("PLAY", ""):
            method, headers = viewer.read_request()
            sequence = f"CSeq: {headers.get('cseq')}"
            accepted = ("RTSP/1.0 200 OK", sequence, "Session: 1")
            if not self.admits(method, headers):
                viewer.reply("RTSP/1.0 401 Unauthorized", sequence, self.challenge)
            elif method == "DESCRIBE":
                viewer.reply(*accepted, f"Content-Length: {len(self._SDP)}", body=self._SDP)
            else:
                viewer.reply(*accepted, "Transport: RTP/AVP/TCP;unicast;interleaved=0-1")
        if method == "PLAY":
            self._play(viewer.connection)

    def _play(self, connection):
        with socket.socket(type=socket.SOCK_DGRAM) as packets:
            packets.bind(("127.0.0.1", 0))
            packets.settimeout(30)
            port = packets.getsockname()[1]

            def interleaved():
                packet = packets.recv(65536)
                is_report = 200 <= packet[1] <= 204
                return b"$" + bytes([is_report]) + len(packet).to_bytes(2) + packet

            target = f"rtp://127.0.0.1:{port}?rtcpport={port}"
            with _filming(self.scene, *H264, "-g", "10", "-f", "rtp", target):
                self.relay(interleaved, connection)


_RPICAM_VID = """#!{python}
import argparse, itertools, os, pathlib, sys, time

here = pathlib.Path(__file__).parent
if "--list-cameras" in sys.argv:
    sys.exit(print((here / "listing").read_text()))
with (here / "calls").open("a") as calls:
    print(os.getpid(), *sys.argv[1:], file=calls)
parser = argparse.ArgumentParser()
parser.add_argument("--codec", choices=["mjpeg"], required=True)
parser.add_argument("-o", choices=["-"], required=True)
parser.add_argument("--framerate", type=float, default=30)
options, _ = parser.parse_known_args()
for count in itertools.count():
    frames = sorted((here / "frames").glob("*.jpg"))
    if not frames:
        sys.exit("ERROR: *** no cameras available ***")
    sys.stdout.buffer.write(frames[count % len(frames)].read_bytes())
    sys.stdout.buffer.flush()
    time.sleep(1 / options.framerate)
"""


class RpicamVid:
    """Sends its JPEGs round and round. With none, it fails as if no camera were attached.

    Set the environment's PATH to `path` to use it. `listing` is the file that --list-cameras shows.
    """

    def __init__(self, folder, jpegs=()):
        self._folder = folder
        self.path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        (folder / "frames").mkdir(parents=True)
        (folder / "calls").touch()
        self.listing = folder / "listing"
        self.listing.write_text("No cameras available!")
        (folder / "rpicam-vid").write_text(_RPICAM_VID.format(python=sys.executable))
        (folder / "rpicam-vid").chmod(0o755)
        self.show(jpegs)

    def show(self, jpegs):
        """Replace the first frames, or add to them."""
        for index, jpeg in enumerate(jpegs):
            (self._folder / "new").write_bytes(jpeg)
            (self._folder / "new").replace(self._folder / "frames" / f"{index:06}.jpg")

    @property
    def calls(self):
        """The process id and the arguments of each run that filmed."""
        lines = (self._folder / "calls").read_text().splitlines()
        return [(int(pid), arguments) for pid, *arguments in map(str.split, lines)]
