import bisect
import itertools
import math
import random
from types import SimpleNamespace

import pytest

from edge_agent import Agent, ConfigError
from edge_agent.link import clock
from edge_agent.link.budget import Budget, Cap, parse_cap
from edge_agent.storage.store import Store
from support.agents import clothes, coat_agent, fill_folder, picture
from support.mock_server import MockServer, raw_bytes, reply

DAY_S = 86_400


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A device whose uptime, wall clock, boots and time synchronisation the test controls."""
    state = SimpleNamespace(uptime_s=50.0, wall_s=1.7e9, synchronized=tmp_path / "synchronized")
    boot_id, boots = tmp_path / "boot_id", itertools.count()

    def wait(seconds):
        state.uptime_s += seconds
        state.wall_s += seconds

    def reboot(off_s=0):
        boot_id.write_text(str(next(boots)))
        state.synchronized.unlink(missing_ok=True)
        state.uptime_s = 0.0
        state.wall_s += off_s

    state.wait, state.reboot = wait, reboot
    state.budget = lambda *caps: Budget([*map(parse_cap, caps)], Store(tmp_path / "budget.json"))
    reboot()
    fake_time = SimpleNamespace(monotonic=lambda: state.uptime_s, time=lambda: state.wall_s)
    monkeypatch.setattr(clock, "time", fake_time)
    monkeypatch.setattr(clock, "BOOT_ID", boot_id)
    monkeypatch.setattr(clock, "SYNCHRONIZED", state.synchronized)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    return state


def spend_all(budget):
    return sum(budget.claim(1, 1000) for _ in range(1000))


@pytest.mark.parametrize(
    ("text", "cap"),
    [
        ("500/day", Cap(500, "offloads", "day")),
        ("0 / Hour", Cap(0, "offloads", "hour")),
        ("20 offloads per hour", Cap(20, "offloads", "hour")),
        ("1.5GB/month", Cap(1_500_000_000, "bytes", "month")),
        ("2 MiB a day", Cap(2 << 20, "bytes", "day")),
    ],
)
def test_caps_as_people_type_them(text, cap):
    assert parse_cap(text) == cap


@pytest.mark.parametrize("text", ["500", "-1/day", "5/week", "1.000/day", "5M/day", "1,5GB/day"])
def test_an_unclear_cap_is_refused(text):
    with pytest.raises(ConfigError, match="such as 500/day"):
        parse_cap(text)


@pytest.mark.parametrize("seed", range(4))
def test_no_hour_exceeds_a_cap_through_crashes_reboots_and_clock_steps(machine, seed, tmp_path):
    rng, caps = random.Random(seed), ("100/hour", "150kB/hour")
    budget, real_s, times_s, sizes = machine.budget(*caps), 0.0, [], []
    for _ in range(4000):
        pause_s = rng.expovariate(1 / 10)
        machine.wait(pause_s)
        real_s += pause_s
        if rng.random() < 0.01:
            if rng.random() < 0.4:
                budget.save(final=True)
            elif rng.random() < 0.3 and times_s:
                (tmp_path / "budget.json").write_bytes(b"\0" * 100)
            if rng.random() < 0.5:
                machine.reboot()
            machine.wall_s += rng.choice([-14, 0, 14]) * DAY_S
            budget = machine.budget(*caps)
        if budget.claim(1, size := rng.choice([500, 500, 4000])):
            times_s.append(real_s)
            sizes.append(size)
    for last, time_s in enumerate(times_s, 1):
        hour = sizes[bisect.bisect_left(times_s, time_s - 3600) : last]
        assert len(hour) <= 100 and sum(hour) <= 150_000
    assert sum(sizes) > 0.75 * 150_000 * real_s / 3600


def test_a_clean_stop_wastes_nothing_and_a_crash_little(machine):
    budget = machine.budget("500/day")
    assert budget.claim(1, 0)
    budget.save(final=True)
    budget = machine.budget("500/day")
    assert budget.status()[0].left == 499
    assert budget.claim(1, 0)
    assert spend_all(machine.budget("500/day")) == 489


def test_time_switched_off_counts_once_the_wall_clock_is_trusted(machine):
    machine.synchronized.touch()
    budget = machine.budget("10/day")
    assert spend_all(budget) == 10
    budget.save(final=True)
    machine.reboot(off_s=2 * DAY_S)
    budget = machine.budget("10/day")
    assert spend_all(budget) == 0
    budget.save(final=True)
    budget = machine.budget("10/day")
    machine.synchronized.touch()
    assert spend_all(budget) == 10
    machine.wall_s += 14 * DAY_S
    assert spend_all(budget) == 0


def test_spending_that_cannot_be_stored_or_read_is_not_risked(machine, tmp_path):
    (tmp_path / ".budget.json.draft").symlink_to("/dev/full")
    budget = machine.budget("10/day")
    assert not budget.claim(1, 0)
    assert budget.claim(1, 0)
    for path in tmp_path.glob("budget*.json"):
        path.write_text("{")
    assert spend_all(machine.budget("10/day")) == 0


def test_pace_spreads_the_cap_over_the_period_or_the_source(machine):
    budget = machine.budget("360/hour")
    assert budget.pace(0, samples_left=None) is None
    assert budget.pace(0, samples_left=1000) == pytest.approx(0.36)
    machine.wait(100)
    assert budget.pace(100, None) is None  # Half of the cap is there for a burst.
    for _ in range(180):
        budget.claim(1, 0)
    assert budget.pace(0, None) == pytest.approx(0.05, rel=0.03)
    spend_all(budget)
    assert budget.pace(0, None) == 0


@pytest.mark.parametrize(("cap", "allowed"), [("0/day", 0), ("7/day", 7), ("7/month", 1)])
def test_the_server_never_sees_more_than_the_cap_across_runs(cap, allowed, tmp_path):
    with MockServer() as server:
        for _ in range(2):
            with coat_agent(server.url, budget=cap, state_dir=tmp_path) as agent:
                futures = [agent.submit(picture()) for _ in range(20)]
    assert len(server.posts) == allowed
    assert bool(server.gets) == bool(allowed)
    assert {future.result().reason for future in futures} == {"budget"}


def test_a_byte_cap_covers_what_the_server_receives():
    with MockServer() as server, coat_agent(server.url, budget="30kB/day") as agent:
        for index in range(60):
            agent.classify(picture(index))
    assert 5000 < sum(len(post.body) + len(str(post.headers)) for post in server.posts) <= 30_000


def test_hi_bayes_makes_a_budget_last_to_the_end_of_a_folder(tmp_path):
    options = {"source": fill_folder(tmp_path / "in", 600), "output": tmp_path / "out", "seed": 1}
    with MockServer() as server:
        options |= {"server": server.url, "cost_offload": 0.01, "budget": "60/day", "in_flight": 1}
        server.respond = answer_truly
        with Agent(model="fashion-small", **options) as agent:
            agent.run()
    asked = [int(post.headers["X-Sample-Id"][:4]) for post in server.posts]
    assert 40 <= len(asked) <= 60
    assert sum(index >= 300 for index in asked) >= 12


def answer_truly(handler):
    is_coat = clothes()[1][int(handler.headers["X-Sample-Id"][:4])]
    reply({"label": "coat" if is_coat else "other"})(handler)


def test_a_long_list_of_labels_cannot_break_a_small_cap():
    info = {"labels": ["coat", *(f"class number {index}" for index in range(1000))]}
    with MockServer(info=info) as server, coat_agent(server.url, budget="10kB/day") as agent:
        assert agent.classify(picture()).decided_by == "server"
        assert agent.status()["budget"][0]["used"] <= 10_000


def test_a_useless_reply_is_charged_in_full():
    endless = raw_bytes(b"HTTP/1.1 200 OK\r\n\r\n" + bytes(300_000))
    with MockServer(endless) as server, coat_agent(server.url, budget="100kB/day") as agent:
        assert [agent.classify(picture()).reason for _ in range(2)] == ["malformed", "budget"]


@pytest.mark.parametrize(("cap", "nights_apart"), [(93, 1), (93, 7), (3, 1)])
def test_a_months_cap_accrues_from_run_to_run(machine, cap, nights_apart):
    nights = []
    for _ in range(0, 93, nights_apart):
        budget = machine.budget(f"{cap}/month")
        nights.append(spend_all(budget))
        budget.save(final=True)
        machine.wait(nights_apart * DAY_S)
    assert nights[0] == math.ceil(cap / 31) and max(nights) <= cap / 31 * nights_apart + 1
    assert sum(nights) >= 0.85 * 3 * cap
    runs = math.ceil(31 / nights_apart)
    assert max(sum(nights[first : first + runs]) for first in range(len(nights))) <= cap


def test_a_quiet_month_does_not_let_one_night_take_the_next(machine):
    budget = machine.budget("93/month")
    machine.wait(60 * DAY_S)
    assert spend_all(budget) == 21


def test_without_a_state_a_run_has_the_whole_cap():
    assert spend_all(Budget([parse_cap("93/month")])) == 93


def test_a_camera_with_large_offloads_is_not_paced_through_its_first_visits(machine):
    budget = machine.budget("200MB/month")
    for _ in range(50):
        budget.claim(1, 40_000)
        machine.wait(10)
        assert budget.pace(3, None) is None


def test_a_camera_can_spend_in_a_burst_and_is_then_paced(machine):
    budget = machine.budget("200MB/month")
    budget.claim(1, 20_000)
    machine.wait(150)
    assert budget.pace(300, None) is None
    assert all(budget.claim(1, 20_000) for _ in range(200))
    assert budget.pace(0, None) == pytest.approx(0.0018, rel=0.1)
