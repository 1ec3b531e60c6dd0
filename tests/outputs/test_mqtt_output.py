import getpass
import json
import os
import shutil
import socket
import subprocess
from contextlib import closing
from pathlib import Path

import paho.mqtt.client as paho
import pytest
import trustme

from edge_agent import Agent, ConfigError
from edge_agent.config import Settings
from edge_agent.outputs import mqtt
from edge_agent.records import Alert
from edge_agent.system import access
from support.agents import start_agent
from support.outcomes import classify_clothes, outcome, visit_started
from support.waiting import wait_until

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
PASSWORD = "p@ss:w/rd #1"


class Broker:
    """A real Mosquitto on loopback."""

    def __init__(self, folder):
        self.folder, self.process, self.watchers = folder, None, []
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"

    def start(self, *lines):
        config, log = self.folder / "mosquitto.conf", self.folder / "mosquitto.log"
        common = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1"]
        config.write_text("\n".join([*common, *(lines or ["allow_anonymous true"]), ""]))
        with log.open("w") as file:
            self.process = subprocess.Popen([MOSQUITTO, "-c", config], stderr=file)
        wait_until(lambda: " running" in log.read_text() or self.process.poll() is not None)
        assert self.process.poll() is None, log.read_text()

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        while self.watchers:
            watcher = self.watchers.pop()
            watcher.disconnect()
            watcher.loop_stop()

    def watch(self, prepare=lambda client: None):
        """A subscriber to everything, and a function that lists what a topic has had."""
        client, messages, ready = paho.Client(paho.CallbackAPIVersion.VERSION2), [], []
        client.on_message = lambda _client, _data, message: messages.append(message)
        client.on_subscribe = lambda *_: ready.append(True)
        prepare(client)
        client.connect("127.0.0.1", self.port)
        client.subscribe("#")
        client.loop_start()
        self.watchers.append(client)
        wait_until(lambda: ready)
        return client, lambda end: [
            m.payload.decode("latin-1") for m in messages if m.topic.endswith(end)
        ]


@pytest.fixture
def broker(tmp_path):
    if MOSQUITTO is None:
        pytest.skip("mosquitto is not installed")
    broker = Broker(tmp_path)
    yield broker
    broker.stop()


def publisher(url, **options):
    return closing(mqtt.Mqtt(Settings(mqtt=url, mqtt_topic="yard", **options), binary=True))


def values(payloads, key):
    return [json.loads(payload)[key] for payload in payloads]


def test_a_short_run_delivers_every_result_and_signs_off(broker):
    broker.start()
    _, heard = broker.watch()
    with Agent(model="fashion-small", policy="always-local", mqtt=broker.url) as agent:
        results = classify_clothes(agent, 300)
    wait_until(lambda: heard("/availability") == ["online", "offline"])
    assert values(heard("/result"), "id") == [result.id for result in results]
    assert values(heard("/answer"), "label")[-1] == results[-1].label
    assert agent.status()["dropped_results"] == {"mqtt": 0}


def test_only_changes_of_answer(broker):
    broker.start()
    _, heard = broker.watch()
    with publisher(broker.url, mqtt_send="changes", mqtt_discovery=False) as output:
        for n, label in enumerate(["other", "other", "coat", "coat", "other"]):
            output.write(outcome(n, label))
    wait_until(lambda: "offline" in heard("/availability"))
    assert values(heard("/result"), "id") == ["0", "2", "4"]
    assert heard("/config") == []


def test_a_change_of_breed_is_no_change_in_a_binary_task(broker):
    broker.start()
    _, heard = broker.watch()
    with publisher(broker.url, mqtt_send="changes") as output:
        for n, label in enumerate(["patio", "barn", "coat", "lawn"]):
            output.write(outcome(n, label))
    wait_until(lambda: "offline" in heard("/availability"))
    assert values(heard("/result"), "id") == ["0", "2", "3"]


def test_only_events_with_the_picture_and_the_problems(broker):
    broker.start()
    _, heard = broker.watch()
    with publisher(broker.url, mqtt_send="events") as output:
        wait_until(lambda: heard("/problem") == ["{}"])
        assert not output.wants(outcome())
        output.write_event(visit_started())
        for count, active in enumerate((True, False), 2):
            output.write_event(Alert(time=2, problem="source", active=active, message="silent"))
            wait_until(lambda count=count: len(heard("/problem")) == count)
    wait_until(lambda: "offline" in heard("/availability"))
    assert values(heard("/event"), "type") == ["visit_started", "alert", "alert"]
    assert heard("/picture") == [visit_started().picture.decode("latin-1")]
    assert heard("/problem") == ["{}", '{"source":"silent"}', "{}"]
    assert values(heard("/answer"), "positive") == [True]


def test_discovery_returns_when_home_assistant_does(broker):
    broker.start()
    client, heard = broker.watch()
    with publisher(broker.url):
        wait_until(lambda: heard("/availability"))
        client.publish("homeassistant/status", "online")
        wait_until(lambda: len(heard("/config")) == len(heard("/availability")) == 2)
        client.publish("yard/availability", "offline", retain=True)  # A late will.
        wait_until(lambda: heard("/availability")[-2:] == ["offline", "online"])
    config = json.loads(heard("/config")[0])
    assert config["device"]["identifiers"] and config["origin"]["name"] == "edge-agent"
    assert (config["state_topic"], config["availability_topic"]) == (
        "yard/answer",
        "yard/availability",
    )
    parts = config["components"].values()
    assert {part["platform"] for part in parts} == {"sensor", "binary_sensor", "image"}
    assert len({part["unique_id"] for part in parts}) == 4


def test_it_starts_without_a_broker_and_outlives_a_restart(broker, caplog):
    with publisher(broker.url) as output:
        for times, label in enumerate(["other", "coat"], 1):
            wait_until(lambda times=times: caplog.text.count("trying again") == times)
            output.write(outcome(label, label))
            broker.start()
            client, heard = broker.watch()
            wait_until(lambda heard=heard: heard("/answer") and heard("/config"))
            assert values(heard("/answer"), "label") == [label]
            assert heard("/availability") == ["online"]
            # The broker confirms in order, so a second round of announcements follows the result's.
            announced = len(heard("/config"))
            client.publish("homeassistant/status", "online")
            wait_until(lambda heard=heard, before=announced: len(heard("/config")) > before)
            broker.stop()
    assert output.dropped == 0


def test_the_broker_announces_an_agent_that_vanishes(broker):
    broker.start()
    _, heard = broker.watch()
    arguments = ["--model", "fashion-small", "--policy", "always-local", "--source", "-"]
    with start_agent(*arguments, "--mqtt", broker.url, stdin=subprocess.PIPE) as agent:
        wait_until(lambda: heard("/availability"))
        agent.kill()
    wait_until(lambda: heard("/availability") == ["online", "offline"])


@pytest.mark.parametrize(("limit", "value"), [("MAX_QUEUED", 20), ("MAX_QUEUED_BYTES", 4000)])
def test_a_silent_broker_costs_only_counted_drops(monkeypatch, limit, value):
    monkeypatch.setattr(mqtt, limit, value)
    monkeypatch.setattr(mqtt, "CLOSE_TIMEOUT_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        with publisher(f"127.0.0.1:{silent.getsockname()[1]}") as output:
            for n in range(1000):
                output.write(outcome(n))
            assert 970 <= output.dropped <= 982
            output.write_event(event := Alert(time=1.0, problem="link", active=True, message="?"))
        assert output.dropped == 1001 and output.unsent_events() == [event]


def test_tls_with_a_password_that_is_never_shown(broker, tmp_path, caplog):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    chain = authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem
    chain.write_to_path(key := tmp_path / "key.pem")
    users = tmp_path / "users"
    subprocess.run(["mosquitto_passwd", "-c", "-b", users, "pi", PASSWORD], check=True)
    (secret := tmp_path / "secret").write_bytes(f"{PASSWORD}\r\n".encode("utf-8-sig"))
    broker.start(f"certfile {key}", f"keyfile {key}", f"password_file {users}")
    _, heard = broker.watch(lambda c: (c.tls_set(str(ca)), c.username_pw_set("pi", PASSWORD)))
    address = f"127.0.0.1:{broker.port}"

    for url, options in [
        (f"mqtts://pi:{PASSWORD}@{address}", {}),
        (f"MQTTS://pi:p%40ss%3Aw%2Frd%20%231@{address}/", {}),
        (f"mqtts://pi@{address}", {"mqtt_password_file": secret}),
    ]:
        with publisher(url, mqtt_ca_file=ca, **options) as output:
            output.write(outcome())
    wait_until(lambda: len(heard("/result")) == 3)
    with publisher(f"mqtts://pi:wrong-w/rd@{address}", mqtt_ca_file=ca):
        wait_until(lambda: "check the user and the password" in caplog.text)
    with publisher(f"mqtts://pi:{PASSWORD}@{address}"):
        wait_until(lambda: "certificate" in caplog.text)
    assert "w/rd" not in caplog.text


@pytest.mark.parametrize(
    "options",
    [
        {"mqtt": "http://pi:hunter2@127.0.0.1"},
        {"mqtt": "mqtt://pi:hunter2@127.0.0.1:99999"},
        {"mqtt": "mqtt://pi:hunter2@"},
        {"mqtt": "mqtt://:hunter2@127.0.0.1"},
        {"mqtt": "mqtt://pi@127.0.0.1", "mqtt_password_file": Path(os.devnull)},
        {"mqtt": "mqtt://127.0.0.1", "mqtt_topic": "yard/#"},
        {"mqtt": "mqtt://127.0.0.1", "mqtt_ca_file": "ca.pem"},
        {"mqtt": "mqtts://127.0.0.1", "mqtt_ca_file": "missing.pem"},
    ],
)
def test_bad_settings_are_refused_without_the_password(options):
    with pytest.raises(ConfigError) as refusal:
        mqtt.Mqtt(Settings(**options), binary=True)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("is_remote", [True, False])
def test_a_broker_beyond_the_local_network_is_within_the_budget(
    broker, monkeypatch, tmp_path, is_remote
):
    if is_remote:
        monkeypatch.setattr(access, "LOCAL_NETWORKS", ())
    broker.start()
    _, heard = broker.watch()
    options = {"policy": "always-local", "mqtt": broker.url, "budget": "60kB/day"}
    with Agent(model="fashion-small", events=tmp_path / "events", **options) as agent:
        wait_until(lambda: heard("/availability"))
        classify_clothes(agent, 300)
    wait_until(lambda: "offline" in heard("/availability"))
    used, lost = agent.status()["budget"][0]["used"], agent.status()["dropped_results"]["mqtt"]
    visits = [k for k in values((tmp_path / "events").open(), "type") if k != "alert"]
    told = [kind for kind in values(heard("/event"), "type") if kind != "alert"]
    assert len(heard("/result")) + len(told) + lost == 300 + len(visits)
    if is_remote:
        assert lost and 0 < len("".join(heard(""))) < used <= 60_000
    else:
        assert (used, lost) == (0, 0)


def test_keep_alives_end_with_the_budget(broker, monkeypatch, caplog):
    monkeypatch.setattr(access, "LOCAL_NETWORKS", ())
    monkeypatch.setattr(mqtt, "KEEPALIVE_S", 1)
    broker.start()
    cap = mqtt.CONNECTION_BYTES + mqtt.PACKET_OVERHEAD_BYTES
    options = {"policy": "always-local", "mqtt": broker.url, "budget": f"{cap}B/day"}
    with Agent(model="fashion-small", **options) as agent:
        wait_until(lambda: "closed the connection" in caplog.text)
        assert agent.status()["budget"][0]["used"] == cap


@pytest.mark.parametrize(
    ("host", "is_local"),
    [("192.168.1.4", True), ("hass.local", True), ("fd00::1", True), ("203.0.113.9", False)],
)
def test_which_hosts_are_local(host, is_local):
    assert access.is_on_local_network(host) == is_local
