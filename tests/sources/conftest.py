import logging

import pytest

from edge_agent.sources import live
from support.cameras import RpicamVid


@pytest.fixture
def quick_retries(monkeypatch, caplog):
    monkeypatch.setattr(live, "FIRST_RETRY_S", 0.02)
    monkeypatch.setattr(live, "LAST_RETRY_S", 0.1)
    caplog.set_level(logging.INFO, "edge_agent")


@pytest.fixture
def rpicam(tmp_path, monkeypatch):
    rpicam = RpicamVid(tmp_path / "bin")
    monkeypatch.setenv("PATH", rpicam.path)
    return rpicam
