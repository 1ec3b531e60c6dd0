from collections import deque

import pytest

from edge_agent.link.window import Window


def settle(window, round_trip_s):
    """The sizes over the last answers, where each round trip depends on the load it left under."""
    in_flight, sizes = deque(), []
    for _ in range(400):
        while len(in_flight) < window.size:
            load = len(in_flight) + 1
            in_flight.append((round_trip_s(load), load))
        window.note_answer(*in_flight.popleft())
        sizes.append(window.size)
    return sizes[-100:]


@pytest.mark.parametrize("latency_s", [0.001, 0.05, 0.7, 3])
def test_latency_alone_is_hidden(latency_s):
    assert set(settle(Window(16, 5), lambda load: latency_s)) == {16}


@pytest.mark.parametrize("service_s", [0.13, 0.5, 1])
def test_a_slow_server_or_thin_link_is_not_flooded(service_s):
    sizes = settle(Window(16, 5), lambda load: service_s * load)
    assert sum(sizes) / len(sizes) < 4.5 and max(sizes) * service_s < 5


def test_it_opens_again_after_the_link_has_become_slower_for_good():
    window = Window(16, 5)
    settle(window, lambda load: 0.01)
    assert set(settle(window, lambda load: 0.8)) == {16}


@pytest.mark.parametrize("latency_s", [0.05, 2, 4])
def test_it_opens_again_after_an_outage(latency_s):
    window = Window(16, 5)
    for _ in range(5):
        window.note_congestion()
    assert set(settle(window, lambda load: latency_s)) == {16}
