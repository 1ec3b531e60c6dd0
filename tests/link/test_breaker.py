from edge_agent.link.breaker import FAILURES_TO_OPEN, MAX_BACKOFF_S, Breaker
from edge_agent.link.failure import LinkError

TIMEOUT = LinkError("timeout", "")


def opened():
    breaker = Breaker()
    for _ in range(FAILURES_TO_OPEN):
        assert breaker.allows(0)
        breaker.fail(TIMEOUT, breaker.start(), 0)
    return breaker


def test_probes_go_one_at_a_time_and_ever_more_rarely():
    breaker, now_s, waits_s = opened(), 0, []
    for _ in range(12):
        assert not breaker.allows(now_s)
        waits_s.append(breaker.retry_at_s - now_s)
        now_s = breaker.retry_at_s
        probe = breaker.start()
        assert probe and not breaker.allows(now_s)
        breaker.fail(TIMEOUT, probe, now_s)
    assert waits_s[:6] == sorted(waits_s[:6])
    assert waits_s[0] <= 1 and MAX_BACKOFF_S / 2 <= waits_s[-1] <= MAX_BACKOFF_S
    breaker.succeed(breaker.start())
    assert breaker.allows(breaker.retry_at_s) and not breaker.is_open


def test_a_fleet_does_not_return_in_step():
    assert len({opened().retry_at_s for _ in range(20)}) == 20


def test_requests_already_in_flight_neither_lengthen_nor_end_a_pause():
    breaker = opened()
    for _ in range(10):
        breaker.fail(TIMEOUT, False, 0)
    assert breaker.retry_at_s <= 1
    breaker.fail(LinkError("overloaded", "", retry_after_s=30), False, 0)
    breaker.succeed(False)
    assert not breaker.allows(29)


def test_a_few_rejected_samples_do_not_close_the_link_and_a_wild_retry_after_is_capped():
    breaker = Breaker()
    for _ in range(2 * FAILURES_TO_OPEN):
        breaker.fail(LinkError("rejected", ""), False, 0)
    assert breaker.allows(0)
    breaker.fail(LinkError("overloaded", "", retry_after_s=float("inf")), False, 0)
    assert breaker.allows(2 * 3600)
