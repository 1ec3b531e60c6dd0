import pytest

from edge_agent.events import order
from edge_agent.events.alerts import Alerts
from edge_agent.events.visits import Sighting, Visits
from edge_agent.records import Result

ANSWERS = {
    "D": ("beagle", "server", 0.8),
    "P": ("pug", "server", 0.95),
    "d": ("basset", "local", 0.9),
    "?": ("basset", "local", 0.15),
    "~": ("basset", "server", 0.15),
    "b": ("basset", "local", 0.9),
    ".": ("patio", "local", 0.01),
    "n": ("prison", "server", 0.01),
}


def sighting(number, mark, step_s=0.5, binary=True, is_frame=True):
    label, decided_by, chance = ANSWERS[mark]
    result = Result(str(number), label, mark not in ".n" if binary else None, decided_by)
    return Sighting(result, number * step_s, chance, is_frame, mark in "n~b", mark.encode())


def events_of(marks, **options):
    """One mark a sample. A space is a sample that never came."""
    visits = Visits()
    seen = [sighting(n, mark, **options) for n, mark in enumerate(marks) if mark != " "]
    return [event for each in seen for event in visits.add(each)] + visits.end()


def spells(marks, **options):
    events = events_of(marks, **options)
    assert [event.visit for event in events[::2]] == [event.visit for event in events[1::2]]
    return [(int(event.first), int(event.last)) for event in events[1::2]]


def test_one_visit_however_the_breed_flickers_or_frames_are_missed():
    started, ended = events_of("..?Dd..P d" + "." * 30)
    assert started.picture == b"D"
    shared = {"visit": 1000, "first": "2"}
    assert started.fields() == shared | {
        **{"type": "visit_started", "time": 1.5},
        **{"label": "beagle", "decided_by": "server", "id": "3"},
    }
    assert ended.fields() == shared | {
        **{"type": "visit_ended", "time": 4.5},
        **{"label": "pug", "id": "7", "last": "9", "seconds": 3.5},
    }


def test_ten_quiet_seconds_part_two_visits():
    assert spells("D" + "." * 19 + "D" + "." * 20 + "D") == [(0, 20), (41, 41)]


@pytest.mark.parametrize("fps", [2, 25])
def test_the_device_alone_needs_about_a_second_at_any_frame_rate(fps):
    assert spells("." + "d" * fps + "." * fps, step_s=1 / fps) == []
    assert spells(".?." * 10 * fps, step_s=1 / fps) == []
    assert spells("." + "d" * 2 * fps, step_s=1 / fps) == [(1, 2 * fps)]


def test_doubt_about_a_known_view_neither_starts_a_visit_nor_keeps_one_open():
    assert spells("." + "~" * 50 + "D" + "~" * 50 + "D") == [(51, 51), (102, 102)]


def test_the_devices_word_on_a_known_view_only_keeps_a_visit_open():
    assert spells("." + "b" * 50 + "d" + "b" * 50) == [(51, 101)]


def test_a_slow_camera_may_miss_a_frame():
    assert spells(".d.d..d", step_s=20) == [(1, 3), (6, 6)]


def test_photos_are_grouped_by_their_times_and_one_is_enough():
    assert spells("?      dd   d", step_s=10, is_frame=False) == [(0, 0), (7, 12)]


def test_with_many_classes_a_visit_is_anything_unusual_until_it_has_stayed():
    assert spells("." * 60 + "DdP" + "." * 30 + "D", binary=False) == [(60, 62), (93, 93)]
    ((first, last),) = spells("." * 60 + "D" * 200, binary=False)
    assert first == 60 and last < 100


def test_another_name_for_the_same_view_is_no_visit():
    assert spells("." * 60 + "n" * 30 + "D" + "n" * 30, binary=False) == [(90, 90)]


def test_an_answer_that_never_comes_holds_up_only_so_much(monkeypatch):
    monkeypatch.setattr(order, "MAX_WAITING", 5)
    monkeypatch.setattr(order, "MAX_WAITING_BYTES", 1)
    waiting, released = order.InOrder(), []
    waiting.expect(0)
    for number in range(1, 6):
        assert not released
        waiting.expect(number)
        released += waiting.add(number, sighting(number, "d"))
    assert [seen.picture for seen in released] == [b"d", b"d", None, None, None]
    assert not [*waiting.add(0, sighting(0, "D"))]


def test_an_alert_fires_once_a_problem_has_lasted_and_clears_once():
    alerts, messages = Alerts(), ["down"] * 20 + [None] + ["down"] * 100 + [None] * 50
    told = [alerts.update("link", message, now_s) for now_s, message in enumerate(messages)]
    assert [(alert.time, alert.active) for alert in told if alert] == [(51, True), (121, False)]


def test_losses_that_come_and_go_are_one_alert():
    alerts, messages = Alerts(), (["lost"] + [None] * 9) * 10 + [None] * 50
    told = [alerts.update("results", message, now_s) for now_s, message in enumerate(messages)]
    assert [(alert.time, alert.active) for alert in told if alert] == [(0, True), (121, False)]
