from pathlib import Path

import pytest

from support.servers import running_server

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    """Third-party models, photos and traces, which may not be redistributed."""
    if not SHARED_DATA.is_dir():
        pytest.skip("the third-party test data is not beside this checkout")
    return SHARED_DATA


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in (
        "EDGE_TOKEN",
        "EDGE_PAGE_TOKEN",
        "NOTIFY_SOCKET",
        "WATCHDOG_USEC",
        "CREDENTIALS_DIRECTORY",
    ):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="session")
def coat_server():
    with running_server("--model", "fashion-large") as url:
        yield url
