"""Offloads in the background: a bounded number, each ended exactly once, by its deadline."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Literal

from edge_agent.errors import ConfigError
from edge_agent.link.breaker import Breaker
from edge_agent.link.client import Answer, Client
from edge_agent.link.failure import MAYBE_THE_SAMPLE, LinkError
from edge_agent.link.transport import Transport
from edge_agent.link.window import Window
from edge_agent.model.images import decoding_bytes
from edge_agent.records import Sample
from edge_agent.status.document import LinkStatus
from edge_agent.system.logs import WarnOnce

log = logging.getLogger(__name__)

MAX_INFO_WAIT_S = 1.0
COMPLAINT_INTERVAL_S = 600
MAX_IN_FLIGHT_BYTES = 150_000_000
"""Offloads overlap only while their pictures fit in this much memory."""
# These endings are the agent's own doing and say nothing about the server.
_LOCAL_REASONS = ("budget", "shutdown")
_NEED_A_PERSON = ("unauthorized", "tls", "mismatch")


@dataclass(eq=False)
class _Worker:
    transport: Transport
    jobs: SimpleQueue["_Job | None"]


@dataclass(eq=False)
class _Job:
    sample: Sample | None
    """A job without a sample only fetches the server's description."""
    done: Callable[[Any], None]
    worker: _Worker
    deadline_at_s: float
    probe: bool
    load: int
    memory_bytes: int
    is_late: bool
    answer: Answer | None = None
    """Once it is here it has been paid for, and only a mismatch may replace it."""
    ended: bool = False


class Link:
    """Runs offloads on threads of their own, within a window, a breaker and a deadline.

    While a sample waits for a free slot, `keep_waiting` is asked twice a second whether it should.
    """

    def __init__(
        self,
        client: Client,
        make_transport: Callable[[], Transport],
        deadline_s: float,
        max_in_flight: int,
        on_fatal: Callable[[Exception], None],
        keep_waiting: Callable[[], bool],
    ) -> None:
        self._client = client
        self._make_transport = make_transport
        self._deadline_s = deadline_s
        self._max_in_flight = max_in_flight
        self._on_fatal = on_fatal
        self._keep_waiting = keep_waiting
        self._window = Window(max_in_flight, deadline_s)
        self._breaker = Breaker()
        self._changed = threading.Condition()
        self._jobs: list[_Job] = []
        self._workers: list[_Worker] = []
        # A stack, so that light traffic keeps to one warm connection.
        self._idle: list[_Worker] = []
        self._closed = threading.Event()
        self._last_error: LinkError | None = None
        self._warn = WarnOnce(__name__, COMPLAINT_INTERVAL_S)
        self._round_trip_s: float | None = None
        self._heard_at_s: float | None = None
        self.answers = 0
        threading.Thread(target=self._enforce_deadlines, name="deadlines", daemon=True).start()

    @property
    def is_idle(self) -> bool:
        """Whether a request could leave now, with half of the window still free for others."""
        with self._changed:
            return not self._refusal() and 2 * self._timely_jobs() < self._window.size

    @property
    def server_side(self) -> int:
        """The longer side of the server's input in pixels, or 0 while it is unknown."""
        return max((self._client.info and self._client.info.input_size) or [0])

    def fetch_info(self) -> None:
        """Wait briefly for the server's description. Only this mismatch is fatal."""

        def refuse_mismatch(ending: LinkError | None) -> None:
            if ending and ending.reason == "mismatch":
                raise ConfigError(str(ending))

        with self._changed:
            self._start(None, refuse_mismatch, 0, False)
        self.drain(MAX_INFO_WAIT_S)

    def submit(
        self,
        sample: Sample,
        done: Callable[[Answer | LinkError], None],
        *,
        live: bool = False,
        late: bool = False,
    ) -> None:
        """Offload the sample, and call `done` once, on any thread.

        A `live` frame never waits. A `late` sample takes no place in the window from the others.
        """
        memory_bytes = decoding_bytes(sample.payload)
        with self._changed:
            while not (refusal := self._refusal()) and not self._has_room(memory_bytes):
                if live or not self._keep_waiting():
                    refusal = LinkError("busy" if live else "shutdown", "no slot is free")
                    break
                self._changed.wait(0.5)
            if refusal is None:
                self._start(sample, done, memory_bytes, late)
                return
        done(refusal)

    def drain(self, timeout_s: float) -> bool:
        """Wait until nothing is in flight, and return whether that came about.

        Late samples follow one another for as long as any wait, so they count only at the close.
        """

        def is_drained() -> bool:
            return all(job.is_late and not self._closed.is_set() for job in self._jobs)

        with self._changed:
            return self._changed.wait_for(is_drained, timeout_s)

    def close(self, grace_s: float) -> None:
        """Give what is in flight this long to finish, then end it."""
        self._closed.set()
        self.drain(min(grace_s, self._deadline_s))
        for job in list(self._jobs):
            self._end(job, LinkError("shutdown", "the agent is stopping"), cut=True)
        self.drain(self._deadline_s)
        for worker in self._workers:
            worker.jobs.put(None)

    def status(self) -> LinkStatus:
        state: Literal["untried", "up", "failing", "down"]
        with self._changed:
            retry_in_s = max(0.0, self._breaker.retry_at_s - time.monotonic())
            if self._breaker.is_open or retry_in_s:
                state = "down"
            elif self._last_error:
                state = "failing"
            else:
                state = "untried" if self._round_trip_s is None else "up"
            problem = str(self._last_error) if self._last_error else None
            age_s = self._heard_at_s and round(time.monotonic() - self._heard_at_s, 1)
            in_flight = len(self._jobs)
            return LinkStatus(state, in_flight, self._round_trip_s, retry_in_s, problem, age_s)

    def _refusal(self) -> LinkError | None:
        if self._closed.is_set():
            return LinkError("shutdown", "the agent is stopping")
        if not self._breaker.allows(time.monotonic()):
            cause = self._last_error.reason if self._last_error else ""
            return LinkError(cause if cause in _NEED_A_PERSON else "offline", "the link is resting")
        # A name look-up cannot be cut short, so threads may outlive their jobs, up to this bound.
        if not self._idle and len(self._workers) >= 2 * self._max_in_flight + 2:
            return LinkError("offline", "name look-ups are hanging")
        return None

    def _has_room(self, memory_bytes: int) -> bool:
        held_bytes = sum(job.memory_bytes for job in self._jobs)
        fits = not held_bytes or held_bytes + memory_bytes <= MAX_IN_FLIGHT_BYTES
        has_slot = self._timely_jobs() < self._window.size and len(self._jobs) < self._max_in_flight
        return fits and has_slot

    def _timely_jobs(self) -> int:
        return sum(not job.is_late for job in self._jobs)

    def _start(
        self, sample: Sample | None, done: Callable[[Any], None], memory_bytes: int, is_late: bool
    ) -> None:
        if self._idle:
            worker = self._idle.pop()
        else:
            worker = _Worker(self._make_transport(), SimpleQueue())
            self._workers.append(worker)
            threading.Thread(target=self._work, args=(worker,), name="offload", daemon=True).start()
        worker.transport.is_cut = False
        deadline_at_s = time.monotonic() + self._deadline_s
        probe, load = self._breaker.start(), len(self._jobs) + 1
        job = _Job(sample, done, worker, deadline_at_s, probe, load, memory_bytes, is_late)
        self._jobs.append(job)
        worker.jobs.put(job)

    def _work(self, worker: _Worker) -> None:
        with contextlib.closing(worker.transport):
            while job := worker.jobs.get():
                self._end(job, self._attempt(job), cut=False)
                del job  # An idle thread must not hold a frame.

    def _attempt(self, job: _Job) -> Answer | LinkError | None:
        try:
            if job.sample is None:
                self._client.fetch_info(job.worker.transport)
                return None
            job.answer = self._client.ask(job.worker.transport, job.sample)
            self._client.recheck_info(job.worker.transport, job.answer.reply, job.probe)
            return job.answer
        except LinkError as error:
            job.answer = None
            # Its traceback would keep the sample alive for as long as it is the last error.
            return LinkError(
                error.reason, str(error), retry_after_s=error.retry_after_s, status=error.status
            )
        except Exception as error:
            job.answer = None
            self._on_fatal(error)
            return LinkError("shutdown", "the agent is stopping")

    def _enforce_deadlines(self) -> None:
        while not (self._closed.is_set() and not self._jobs):
            with self._changed:
                job = next((job for job in self._jobs if not job.ended), None)
            # A job that starts during the sleep falls due after it, so nothing needs to wake this.
            wait_s = job.deadline_at_s - time.monotonic() if job else self._deadline_s
            if job and wait_s <= 0:
                self._end(job, LinkError("timeout", "no answer within the deadline"), cut=True)
            else:
                del job
                time.sleep(min(wait_s, 1.0))

    def _end(self, job: _Job, ending: Answer | LinkError | None, *, cut: bool) -> None:
        """The worker and the deadline both come here; the first of them ends the job."""
        with self._changed:
            first, job.ended, ending = not job.ended, True, job.answer or ending
            if not cut:
                self._idle.append(job.worker)
            elif first:
                job.worker.transport.cut()
            if not first:
                return
            if isinstance(ending, Answer) or (ending and ending.reason not in _LOCAL_REASONS):
                self._heard_at_s = time.monotonic()
            if isinstance(ending, Answer):
                self._note_answer(job, ending)
            elif ending is None or ending.reason in _LOCAL_REASONS:
                self._breaker.withdraw(job.probe)
            elif job.is_late and not job.probe and ending.reason in MAYBE_THE_SAMPLE:
                # One old sample that the server chokes on must not close the link to new ones.
                self._last_error = ending
            else:
                self._note_failure(job, ending)
        try:
            job.done(ending)
        except Exception as error:
            self._on_fatal(error)
        with self._changed:
            self._jobs.remove(job)
            self._changed.notify_all()

    def _note_answer(self, job: _Job, answer: Answer) -> None:
        if self._breaker.is_open:
            log.info("the server answers again")
        self._breaker.succeed(job.probe)
        self.answers += 1
        self._last_error = None
        previous_s = self._round_trip_s or answer.round_trip_s
        self._round_trip_s = previous_s + 0.1 * (answer.round_trip_s - previous_s)
        self._window.note_answer(answer.round_trip_s, job.load)

    def _note_failure(self, job: _Job, error: LinkError) -> None:
        was_open = self._breaker.is_open
        self._breaker.fail(error, job.probe, time.monotonic())
        self._last_error = error
        if error.reason in ("timeout", "overloaded"):
            self._window.note_congestion()
        # A mismatch at the start is reported as a refusal.
        if job.sample or error.reason != "mismatch":
            self._warn("cannot offload: %s", error, cause=error.reason)
        if self._breaker.is_open and not was_open:
            log.warning("answering locally until the server is back")
