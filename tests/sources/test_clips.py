import pytest

from edge_agent.config import SourceSettings
from edge_agent.errors import ConfigError
from edge_agent.sources import open_source
from support.agents import run_agent
from support.cameras import encode, needs_ffmpeg, plain
from support.sampling import Follower, picture

pytestmark = needs_ffmpeg


@pytest.fixture
def card(tmp_path):
    (folder := tmp_path / "DCIM").mkdir()
    encode(plain(fps=10), "-t", 2, "-c:v", "mjpeg", folder / "1.AVI")
    (folder / "2.JPG").write_bytes(picture())
    (folder / "3.MP4").write_bytes(b"the battery ran out")
    (folder / "4.JPG").write_bytes(picture())
    return tmp_path


def classify(card, *options):
    return run_agent(
        "--model", "fashion-small", "--policy", "always-local", "--source", card, *options
    )


def test_the_summary_counts_the_clips_that_were_skipped(card):
    done = classify(card)
    assert [result["id"] for result in done.results] == ["DCIM/2.JPG", "DCIM/4.JPG"]
    assert "2 video clips skipped: see --clips" in done.stderr.splitlines()[-1]


def test_clips_are_classified_in_their_turn_and_a_broken_one_is_an_error(card):
    done = classify(card, "--clips", "--fps", 1)
    assert [(result["id"].removeprefix("DCIM/"), "label" in result) for result in done.results] == [
        *[("1.AVI#1", True), ("1.AVI#11", True), ("2.JPG", True), ("3.MP4", False), ("4.JPG", True)]
    ]
    assert done.returncode == 1 and "skipped" not in done.stderr


def test_a_card_of_only_clips_names_the_option(card):
    for photo in card.rglob("*.JPG"):
        photo.unlink()
    with pytest.raises(ConfigError, match="add --clips"):
        open_source(str(card))


def test_a_watched_folder_says_that_it_skips_clips(card, caplog):
    with Follower(card, watch=True) as follower:
        assert [follower.take().id for _ in range(2)] == ["DCIM/2.JPG", "DCIM/4.JPG"]
        assert follower.source.skipped_clips == 2
    assert caplog.text.count("skips video clips") == 1
    with pytest.raises(ConfigError, match="--watch cannot follow clips"):
        open_source(str(card), watch=True, options=SourceSettings(clips=True))
