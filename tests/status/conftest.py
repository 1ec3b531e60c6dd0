import logging
import re

import pytest

from edge_agent import Agent
from edge_agent.sources import live, piped


@pytest.fixture
def hasty_camera_watch(monkeypatch):
    """A camera is missed, and tried again, within a fraction of a second."""
    for name, seconds in {"SILENT_S": 0.3, "FIRST_RETRY_S": 0.01, "LAST_RETRY_S": 0.01}.items():
        monkeypatch.setattr(live, name, seconds)
    monkeypatch.setattr(piped, "SILENT_S", 0.3)


@pytest.fixture
def listening(caplog):
    """Starts agents with a status page, and gives each with the address that it logged."""
    caplog.set_level(logging.INFO, "edge_agent")
    agents = []

    def start(**options):
        defaults = {"model": "fashion-small", "listen": "127.0.0.1:0", "seed": 1}
        defaults |= {"cost_offload": 0.1} if "server" in options else {"policy": "always-local"}
        agents.append(Agent(**defaults | options))
        return agents[-1], re.findall(r"listening on (\S+)", caplog.text)[-1]

    yield start
    for agent in agents:
        agent.close()
