import logging
import os
import ssl
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from datetime import UTC, datetime
from typing import TypeAlias

from edge_agent.errors import ConfigError
from edge_agent.formats.escaping import mask_secrets, printable
from edge_agent.records import RawFrame, Sample
from edge_agent.sources.base import SILENT_S, TICK_S, FrameRate, Idle, Source
from edge_agent.system.logs import WarnOnce

log = logging.getLogger(__name__)

STALL_S = 10.0
FIRST_RETRY_S = 0.5
LAST_RETRY_S = 15.0
THREAD = "camera"

Frame: TypeAlias = bytes | RawFrame
"""It is decoded or converted only if it is taken."""
Connection: TypeAlias = Generator[Frame | float | None, None, None]
"""Frames until the camera fails. It yields None whenever it has been waiting or got no frame.

A camera that is polled also yields the seconds until its next picture is due.
"""


class CameraError(Exception):
    """The camera cannot be read just now."""


class LoginRefused(CameraError):
    """The camera wants another user or password."""


class LiveSource(Source):
    """A camera kept open on a thread of its own, of which only the newest frame is held."""

    live = True

    def __init__(
        self, name: str, connect: Callable[[], Connection], fps: float | None, idle: Idle
    ) -> None:
        self._name = mask_secrets(name)
        self._connect = connect
        self._rate = FrameRate(fps)
        self._idle = idle
        # A Pi has no clock battery, so the time alone may repeat after a restart.
        self._run = os.urandom(4).hex()
        self._arrived = self._taken = 0
        self._untaken_since_s = 0.0
        self._due_s, self._why = time.monotonic(), ""
        self._newest: tuple[int, float, Frame] | None = None
        self._change = threading.Condition()
        self._closed = threading.Event()
        self._warn = WarnOnce(__name__)
        self._reader = threading.Thread(target=self._keep_reading, name=THREAD, daemon=True)
        self._reader.start()

    def __iter__(self) -> Iterator[Sample]:
        while not self._closed.is_set():
            wait_s = self._rate.wait_s(time.monotonic())
            if wait_s or not self._newest:
                self._idle()
            if wait_s:
                time.sleep(min(wait_s, TICK_S))
                continue
            with self._change:
                self._change.wait_for(lambda: self._newest, TICK_S)
                newest, self._newest = self._newest, None
            if newest:
                self.dropped += self._rate.missed(newest[0] - self._taken - 1, time.monotonic())
                self._taken = newest[0]
                self._rate.take(time.monotonic())
                yield self._sample(*newest)

    def trouble(self) -> str | None:
        now_s = time.monotonic()
        if self._newest and min(now_s - self._untaken_since_s, self._rate.late_s(now_s)) > SILENT_S:
            return "The agent is stuck, and takes no pictures from the camera"
        if now_s < self._due_s + SILENT_S:
            return None
        return "No pictures from the camera" + (f": {self._why}" if self._why else "")

    def close(self) -> None:
        self._closed.set()
        # A read that FFmpeg has begun cannot be interrupted. It ends at its own time-out.
        self._reader.join(4 * TICK_S)

    def _sample(self, number: int, arrived_at: float, frame: Frame) -> Sample:
        moment = f"{datetime.fromtimestamp(arrived_at, UTC):%Y%m%dT%H%M%S.%f}"[:-3]
        sample_id = f"{moment}Z-{self._run}-{number}"
        return Sample(sample_id, frame, captured_at_s=arrived_at, is_frame=True)

    def _keep_reading(self) -> None:
        retry_s = FIRST_RETRY_S
        while not self._closed.is_set():
            arrived_before = self._arrived
            try:
                self._read_connection()
            except Exception as error:  # Whatever went wrong, this thread must try again.
                if not self._closed.is_set():
                    # A refused password may follow a refused connection, so each reason is said.
                    why = self._why = printable(mask_secrets(_reason(error))[:300])
                    message = "no pictures from the camera %s (%s): still trying"
                    self._warn(message, self._name, why, cause=why)
            if self._arrived > arrived_before:
                retry_s = FIRST_RETRY_S
            self._closed.wait(retry_s)
            retry_s = min(2 * retry_s, LAST_RETRY_S)

    def _read_connection(self) -> None:
        count, last_frame_at = 0, time.monotonic()
        with closing(self._connect()) as frames:
            for frame in frames:
                if self._closed.is_set():
                    return
                if frame is None:
                    # The first frame also has to wait for the camera's next key frame.
                    if time.monotonic() - last_frame_at > (STALL_S if count else 3 * STALL_S):
                        raise CameraError("it has stopped sending pictures")
                    continue
                if isinstance(frame, float):
                    self._due_s += frame
                    if self._closed.wait(frame):
                        return
                    last_frame_at = time.monotonic()
                    continue
                count, last_frame_at = count + 1, time.monotonic()
                self._offer(frame)
                # A camera that fails after each first frame should not fill the log.
                if count == 2 and self._warn.clear():
                    log.info("the camera %s is sending pictures", self._name)
        raise CameraError("the stream ended")

    def _offer(self, frame: Frame) -> None:
        with self._change:
            self._arrived += 1
            self._due_s, self._why = time.monotonic(), ""
            if self._newest is None:
                self._untaken_since_s = self._due_s
            self._newest = (self._arrived, time.time(), frame)
            self._change.notify()


def _reason(error: BaseException) -> str:
    """The first cause, since the errors that libraries wrap around it quote the URL."""
    ours = CameraError | ConfigError
    while not isinstance(error, ours) and (cause := error.__cause__ or error.__context__):
        error = cause
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted: {error.verify_message}: see --camera-ca-file"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
