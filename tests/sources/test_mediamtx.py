"""A real RTSP and HLS server. conda-forge has it, as `mediamtx`."""

import base64
import hashlib
import json
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack

import pytest
import trustme

from edge_agent.sources.cameras import open_camera
from support.cameras import FFMPEG, H264, needs_ffmpeg, plain
from support.sampling import colour_of

pytestmark = [
    needs_ffmpeg,
    pytest.mark.skipif(not shutil.which("mediamtx"), reason="mediamtx is not installed"),
    pytest.mark.usefixtures("quick_retries"),
    pytest.mark.filterwarnings("ignore:The demuxer did not use"),
]

# MediaMTX takes a password with a percent sign only as a hash.
PASSWORD = "sha256:" + base64.b64encode(hashlib.sha256(b"Garden%2024").digest()).decode()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, ports = tmp_path_factory.mktemp("mediamtx"), {}
    own = trustme.CA().issue_cert("ipcam.example")
    own.private_key_pem.write_to_path(folder / "server.key")
    own.cert_chain_pems[0].write_to_path(folder / "server.crt")
    with ExitStack() as reserved:
        for scheme in ("rtsp", "rtsps", "rtmps", "https"):
            listener = reserved.enter_context(socket.create_server(("127.0.0.1", 0)))
            ports[scheme] = f"127.0.0.1:{listener.getsockname()[1]}"
    film = [*FFMPEG, "-re", "-f", "lavfi", "-i", plain(), "-threads", "1", *H264, "-g", "10"]
    film += ["-f", "rtsp", "-rtsp_transport", "tcp", f"rtsp://{ports['rtsp']}/yard"]
    settings = {
        **{"webrtc": False, "srt": False, "rtspTransports": ["tcp"]},
        **{"rtspEncryption": "optional", "rtmpEncryption": "strict", "hlsEncryption": True},
        **{"rtspAddress": ports["rtsp"], "rtspsAddress": ports["rtsps"]},
        **{"rtmpsAddress": ports["rtmps"], "hlsAddress": ports["https"], "hlsVariant": "mpegts"},
        "authInternalUsers": [
            {"user": "any", "permissions": [{"action": "publish"}]},
            {"user": "viewer", "pass": PASSWORD, "permissions": [{"action": "read"}]},
        ],
        "paths": {"yard": {"runOnInit": " ".join(film), "runOnInitRestart": True}},
    }
    (folder / "mediamtx.yml").write_text(json.dumps(settings))
    with subprocess.Popen(["mediamtx"], cwd=folder) as process:
        yield ports, folder / "server.crt"
        process.send_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("scheme", "url"),
    [
        ("rtsp", "rtsp://viewer:Garden%2024@{}/yard"),
        ("rtsps", "rtsps://viewer:Garden%2024@{}/yard"),
        ("rtmps", "rtmps://{}/yard?user=viewer&pass=Garden%252024"),
        ("https", "https://viewer:Garden%2024@{}/yard/index.m3u8"),
    ],
)
def test_frames_come_with_a_pasted_password_and_the_servers_own_certificate(server, scheme, url):
    ports, certificate = server
    with open_camera(url.format(ports[scheme]), None, lambda: None, ca_file=certificate) as source:
        assert colour_of(next(iter(source))) == pytest.approx((255, 0, 0), abs=6)
