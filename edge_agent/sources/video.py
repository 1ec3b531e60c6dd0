"""Video files, USB cameras and network cameras, through PyAV."""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PIL import Image

from edge_agent.errors import ConfigError, SampleError, import_extra
from edge_agent.formats.escaping import name_as_id
from edge_agent.model.images import read_header
from edge_agent.records import RawFrame, Sample
from edge_agent.sources import live
from edge_agent.sources.base import FrameRate, Idle, Source
from edge_agent.sources.live import CameraError, Connection, Frame, LoginRefused
from edge_agent.sources.trust import Trust

if TYPE_CHECKING:
    import av
    from av.container import InputContainer
else:
    av = import_extra("av", "camera", "reading a video, a USB camera or a network camera")

# FFmpeg's messages quote URLs, passwords and all.
av.logging.set_level(None)
# Whether the TLS options apply is known only after any redirect.
warnings.filterwarnings("ignore", "The demuxer did not use")

# Before version 19, which lacks this option, PyAV refuses a file whose title is not UTF-8.
_ANY_METADATA: dict[str, Any] = (
    {"metadata_errors": "replace"} if int(av.__version__.partition(".")[0]) < 19 else {}
)
_DEVICE_POLL_S = 0.01
_LIMITED_RANGE = 1  # AVCOL_RANGE_MPEG. A JPEG decoder would take it for the full range.
_NONBLOCK = "+4"  # AVFMT_FLAG_NONBLOCK, which has no name among FFmpeg's options.
# By default FFmpeg studies a slow stream for longer than the time-out allows.
_QUICK_START = {"formatprobesize": "32768", "fpsprobesize": "0", "analyzeduration": "1000000"}


_this_thread = threading.local()


class _DecodedFrame(RawFrame):
    def __init__(self, frame: av.VideoFrame) -> None:
        self._frame, self._rotation = frame, frame.rotation
        self.size = self._turned((frame.width, frame.height))

    def render(self, size: tuple[int, int]) -> Image.Image:
        # Setting up a converter takes longer than using it, and it serves one thread at a time.
        if not hasattr(_this_thread, "converter"):
            _this_thread.converter = av.video.reformatter.VideoReformatter()
        size = self._turned(size)
        try:
            (plane,) = _this_thread.converter.reformat(
                self._frame, *size, "rgb24", interpolation="AREA"
            ).planes
        except av.FFmpegError as error:
            raise SampleError(f"cannot convert the frame's colours: {error.strerror}") from None
        picture = Image.frombuffer("RGB", size, plane, "raw", "RGB", plane.line_size, 1)
        return picture.rotate(self._rotation, expand=True) if self._rotation else picture

    def _turned(self, size: tuple[int, int]) -> tuple[int, int]:
        return (size[1], size[0]) if self._rotation % 180 == 90 else size


class VideoFile(Source):
    """Every frame in turn, or `fps` of them for each second of the video."""

    def __init__(self, path: Path, fps: float | None, idle: Idle, name: str = "") -> None:
        self._name = name_as_id(name or path.name)
        self._rate = FrameRate(fps)
        self._idle = idle
        try:
            # A relative path such as 12:30.mp4 would be read as a URL.
            self._container = av.open(str(path.absolute()), **_ANY_METADATA)
        except av.FFmpegError as error:
            raise ConfigError(
                f"cannot read the video {path} ({error.strerror}): check that it is complete"
            ) from None
        try:
            self._stream = _video_stream(self._container)
        except CameraError as error:
            self.close()
            raise ConfigError(f"cannot read the video {path}: {error}") from None
        self._stream.codec_context.thread_type = "AUTO"
        self._own_fps = float(self._stream.average_rate or self._stream.guessed_rate or 25)
        frames = self._stream.frames or (self._container.duration or 0) / 1e6 * self._own_fps
        self.length = round(frames * min(1, (fps or self._own_fps) / self._own_fps)) or None
        self._started_at_s = path.stat().st_mtime - frames / self._own_fps
        with suppress(KeyError, ValueError):
            created = datetime.fromisoformat(self._container.metadata["creation_time"])
            self._started_at_s = created.timestamp()

    def __iter__(self) -> Iterator[Sample]:
        first_s = None
        for index, (frame, stamp_s) in enumerate(self._frames()):
            sample_id = f"{self._name}#{index + 1}"
            stamp_s = index / self._own_fps if stamp_s is None else stamp_s
            if isinstance(frame, str):
                yield Sample(sample_id, error=f"the video is damaged here: {frame}")
            elif self._rate.take(stamp_s):
                first_s = stamp_s if first_s is None else first_s
                time_s = self._started_at_s + (stamp_s - first_s)
                yield Sample(sample_id, frame, captured_at_s=time_s, is_frame=True)
            elif index % 10 == 0:
                self._idle()

    def close(self) -> None:
        self._container.close()

    def _frames(self) -> Iterator[tuple[Frame | str, float | None]]:
        """Each frame, or what is wrong with it, and its timestamp in seconds."""
        stays_encoded: bool | None = None
        try:
            for packet in self._container.demux(self._stream):
                try:
                    if packet.is_corrupt:
                        yield "a frame is cut short", None
                    elif stays_encoded and packet.size:
                        yield bytes(packet), _seconds(packet)
                    else:
                        for frame in packet.decode():
                            if stays_encoded is None:
                                stays_encoded = _is_whole_jpeg(packet, frame)
                            picture = bytes(packet) if stays_encoded else _DecodedFrame(frame)
                            yield picture, frame.time
                except av.FFmpegError as error:
                    yield str(error.strerror), None
        except av.FFmpegError as error:
            yield str(error.strerror), None


def _seconds(packet: av.Packet[Any]) -> float | None:
    return None if packet.pts is None else float(packet.pts * (packet.time_base or 0))


def _is_whole_jpeg(packet: av.Packet[Any], frame: av.VideoFrame) -> bool:
    """Then it can be decoded at reduced size. Some MJPEG is interlaced, or turned by its file."""
    with suppress(SampleError):
        header = read_header(bytes(packet))
        is_whole = header.format == "JPEG" and header.size == (frame.width, frame.height)
        return is_whole and not frame.rotation and frame.color_range != _LIMITED_RANGE
    return False


def camera_frames(
    address: str, trust: Trust, fetch: Callable[..., Any] | None = None
) -> Connection:
    """One connection to a V4L2 device or a URL. `fetch` opens URLs in FFmpeg's place."""
    is_device = address.startswith("/")
    try:
        with _open_device(address) if is_device else _open_url(address, trust, fetch) as container:
            stream = _video_stream(container)
            while True:
                try:
                    # Every stream is read, so that sound without pictures counts as a stall.
                    for packet in _copies(container) if is_device else container.demux():
                        if packet.stream is stream and packet.size:
                            yield from _unpack(packet)
                        yield None
                    return
                except BlockingIOError:
                    time.sleep(_DEVICE_POLL_S)
                    yield None
    except av.error.ExitError:
        raise CameraError("it has stopped answering") from None
    except (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError) as error:
        raise LoginRefused(error.strerror) from None
    except av.FFmpegError as error:
        # The full message ends with the URL.
        in_group = ": add the user to the video group" if isinstance(error, PermissionError) else ""
        raise CameraError(f"{error.strerror}{in_group}") from None


def _open_url(url: str, trust: Trust, fetch: Callable[..., Any] | None) -> InputContainer:
    # Over UDP, a lost packet smears the picture until the next key frame.
    for_rtsp = {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video"}
    options = _QUICK_START | (for_rtsp if url.startswith("rtsp") else {})
    options |= trust.ffmpeg_options(url)
    if fetch:
        options["http_persistent"] = "0"  # FFmpeg can reuse only connections of its own.
    container: InputContainer = av.open(
        url, container_options=options, timeout=live.STALL_S, io_open=fetch, **_ANY_METADATA
    )
    return container


def _open_device(path: str) -> InputContainer:
    # No time-out applies to a blocking read from a device.
    options = _QUICK_START | {"fflags": _NONBLOCK}
    open_with = partial(av.open, path, "r", "v4l2", timeout=live.STALL_S)
    with suppress(av.FFmpegError):
        return open_with(container_options=options | {"input_format": "mjpeg"})
    return open_with(container_options=options)


def _copies(container: InputContainer) -> Iterator[av.Packet[Any]]:
    """A device's packet, and any raw frame made from it, points into the driver's buffers.

    Closing frees those (`mmap_close` in FFmpeg's libavdevice/v4l2.c). Even letting go of the
    packet after that writes to freed memory, so no variable may hold the original.
    """
    return map(_copied, container.demux())


def _copied(packet: av.Packet[Any]) -> av.Packet[Any]:
    copy: av.Packet[Any] = av.Packet(packet.size)
    if packet.size:
        copy.update(packet)
    copy.stream, copy.is_corrupt = packet.stream, packet.is_corrupt
    return copy


def _video_stream(container: InputContainer) -> av.VideoStream:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
        raise CameraError("it holds no pictures in a format that FFmpeg knows")
    return stream


def _unpack(packet: av.Packet[Any]) -> Iterator[Frame]:
    if packet.is_corrupt:
        return
    if packet.stream and packet.stream.codec_context.name == "mjpeg":
        # Left encoded, a dropped frame costs nothing, and a taken one is decoded at reduced size.
        yield bytes(packet)
        return
    with suppress(av.InvalidDataError):
        for frame in packet.decode():
            if not frame.is_corrupt:
                yield _DecodedFrame(frame)
