"""Chooses the answers that matter, and puts them into the history with a small picture."""

from collections import deque
from contextlib import suppress
from typing import cast

import msgspec
from msgspec.structs import replace

from edge_agent.errors import SampleError
from edge_agent.formats.tables import finite_number
from edge_agent.formats.wire import Info
from edge_agent.model.classifier import Classifier
from edge_agent.model.fit import unsquashed
from edge_agent.model.upload import encode_upload
from edge_agent.outputs.recent import Recent
from edge_agent.policy.base import Costs, to_chance
from edge_agent.records import (
    Entry,
    Event,
    Outcome,
    Picture,
    Row,
    Sample,
    VisitEnded,
    VisitStarted,
)
from edge_agent.storage.batch import Content, Record
from edge_agent.storage.history import History

DOUBTFUL_FROM = 0.1
"""An answer is doubtful if its stake is above this share of the cheaper error's."""
SHOWN_SIDE, SHOWN_QUALITY = 224, 80
ASKED_SIDE = 384
"""The shorter side of a waiting picture, which is all that most servers' models look at."""
WAITING_FRAME_GAP_S, DOUBTFUL_FRAME_GAP_S, UNCHANGED_FRAME_GAP_S = 1.0, 10.0, 300.0


class _Thinning:
    """Passes a few of a camera's frames: one each `gap_s`, and far fewer while nothing changes."""

    def __init__(self, gap_s: float) -> None:
        self._gap_s, self._has_changed = gap_s, False
        # Offloads that time out end after later frames, so the last time alone would not do.
        self._passed_s: deque[float] = deque(maxlen=32)

    def passes(self, outcome: Outcome) -> bool:
        if not outcome.sample.is_frame:
            return True
        self._has_changed |= not outcome.is_familiar
        gap_s = self._gap_s if self._has_changed else UNCHANGED_FRAME_GAP_S
        now_s = outcome.sample.captured_at_s
        if any(abs(now_s - passed_s) < gap_s for passed_s in self._passed_s):
            return False
        self._passed_s.append(now_s)
        self._has_changed = False
        return True


class Chronicle(Recent):
    """Holds the last few results in memory and, if it `stores`, adds to the history."""

    def __init__(
        self,
        history: History,
        classifier: Classifier,
        costs: Costs,
        *,
        stores: bool,
        pictures: bool,
    ) -> None:
        super().__init__(classifier.region, pictures=pictures)
        self.history, self._classifier, self._costs = history, classifier, costs
        self.stores, self.takes_events = stores, (VisitStarted, VisitEnded) if stores else ()
        self.precedes_journal = False
        """A watched file is marked as done after each flush, and so must be safe by then."""
        self.server_side = 0
        """The longer side of the server's input, once it is known."""
        self._cheaper_error = min(costs.false_positive, costs.false_negative)
        self._waiting = _Thinning(WAITING_FRAME_GAP_S)
        self._doubtful = _Thinning(DOUBTFUL_FRAME_GAP_S)

    def write(self, outcome: Outcome) -> None:
        super().write(outcome)
        if not (self.stores and outcome.decision):
            return
        result = outcome.result
        if outcome.lacked_a_link:
            matters = waits = self._waiting.passes(outcome)
        else:
            is_doubtful = (
                result.decided_by == "fallback"
                or self._stake(outcome) > DOUBTFUL_FROM * self._cheaper_error
            )
            waits = False
            matters = result.decided_by == "server" or (
                is_doubtful and self._doubtful.passes(outcome)
            )
        if matters:
            self.history.add(self.record(outcome, waits=waits))
            # Files and rows can wait for the disk, and so none is lost. A camera cannot.
            if self.history.is_due and not outcome.sample.is_frame:
                self.history.write()

    def flush(self) -> bool:
        if self.precedes_journal and self.history.holds_waiting:
            self.history.write(durable=False)
        return True

    def write_event(self, event: Event) -> None:
        if isinstance(event, VisitEnded):
            self.history.add(event)
        elif isinstance(event, VisitStarted):
            positive = self._costs.binary or None
            entry = Entry(event.id, event.label, positive, event.decided_by, time=event.time)
            record = Record(entry, Content(is_frame=True))
            if outcome := self.find(event.id):
                # Any sample but a frame is waiting already, if it has to.
                waits = outcome.lacked_a_link and outcome.sample.is_frame
                record = self.record(outcome, waits=waits)
            if event.picture and not (record.entry.waiting and record.content.picture):
                record = record._replace(content=replace(record.content, picture=event.picture))
            entry = replace(
                record.entry, visit=event.visit, has_picture=bool(record.content.picture)
            )
            self.history.add(record._replace(entry=entry))

    def record(self, outcome: Outcome, *, waits: bool = False) -> Record:
        sample, picture, row = outcome.sample, None, None
        if isinstance(sample.payload, Row):
            row = self._numbers(sample.payload, waits)
        elif sample.payload is not None:
            with suppress(SampleError):
                picture = self.sharp_picture(sample.payload) if waits else self._to_show(sample)
        entry = Entry(
            **msgspec.structs.asdict(outcome.result),
            time=round(sample.captured_at_s, 3),
            waiting=waits,
            has_picture=picture is not None,
        )
        features = None
        if outcome.features is not None:
            features = self._classifier.fingerprint.encode() + outcome.features.tobytes()
        content = Content(picture, row, sample.is_frame, outcome.is_familiar, outcome.scene_s)
        return Record(entry, content, features, self._stake(outcome))

    def sharp_picture(self, picture: Picture) -> bytes:
        """Enough of it for the server, or for a person to study. Raises SampleError."""
        side = max(ASKED_SIDE, self.server_side)
        return encode_upload(picture, self._region, Info(input_size=(side, side)))[0]

    def _to_show(self, sample: Sample) -> bytes:
        picture, region = cast(Picture, sample.payload), self._region
        # A second decode of a large photo would cost as much as classifying it.
        if sample.squashed and min(sample.squashed.size) >= SHOWN_SIDE:
            picture, region = unsquashed(sample.squashed), None
        size = Info(input_size=(SHOWN_SIDE, SHOWN_SIDE))
        return encode_upload(picture, region, size, quality=SHOWN_QUALITY)[0]

    def _stake(self, outcome: Outcome) -> float:
        """What the right answer should save, on this sample and on later ones."""
        result, costs = outcome.result, self._costs
        if result.decided_by == "server" or result.level is None:
            return 0.0
        chance, price = to_chance(result.level), costs.false_negative
        if result.positive is not False:
            chance, price = 1 - chance, costs.false_positive
        risk = chance if result.risk is None else result.risk
        return price * risk + self._cheaper_error * outcome.lesson

    def _numbers(self, row: Row, with_other_columns: bool) -> dict[str, float]:
        """The server's model may want further columns. A cell of text is never stored."""
        numbers = {}
        for column, cell in zip(row.columns, row.cells, strict=False) if with_other_columns else ():
            with suppress(SampleError):
                numbers[column] = finite_number(column, cell)
        return numbers or dict(zip(self._classifier.features or (), row.values, strict=True))
