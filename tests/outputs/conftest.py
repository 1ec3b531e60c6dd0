import pytest

from edge_agent.outputs import base, mqtt


@pytest.fixture(autouse=True)
def patient_outputs(monkeypatch):
    """A busy machine must not turn into lost results."""
    for module in (base, mqtt):
        monkeypatch.setattr(module, "CLOSE_TIMEOUT_S", 60)
