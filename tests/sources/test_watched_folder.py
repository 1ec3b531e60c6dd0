import errno
import os
import shutil
from pathlib import Path

import pytest

from edge_agent.sources import journal, notices, watch
from edge_agent.sources.journal import Journal
from support.sampling import Follower, picture

RED, BLUE = picture("red"), picture("blue")


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    for name, value in {"TICK_S": 0.01, "QUIET_S": 0.01, "PATIENCE_S": 600}.items():
        monkeypatch.setattr(watch, name, value)


@pytest.fixture(params=["notices", "sweeps"])
def either_way(request, monkeypatch):
    """Each of the two ways of finding files must be enough by itself."""
    if request.param == "notices":
        monkeypatch.setattr(watch, "SWEEP_PAUSE_S", 600)
    else:
        monkeypatch.setattr(notices.Notices, "follow", lambda self, folder: None)
        monkeypatch.setattr(watch, "SWEEP_PAUSE_S", 0)
        monkeypatch.setattr(watch, "SWEEP_CPU_SHARE", 1)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def steps(*actions):
    """Do each in turn, and leave the source time to react in between."""
    for action in actions:
        yield from range(8)
        action()


def write(path, content, mode="wb"):
    def action():
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(content)

    return action


def assert_nothing_more(follower, folder, *actions):
    last = follower.take(steps(*actions, write(folder / "last.jpg", RED)))
    assert last.id == "last.jpg"
    (folder / "last.jpg").unlink()


def test_old_files_then_new_ones_in_new_folders(folder, either_way):
    write(folder / "old.jpg", RED)()
    with Follower(folder, watch=True) as follower:
        assert follower.take().id == "old.jpg"
        assert follower.take(steps(write(folder / "a/b/new.JPG", RED))).id == "a/b/new.JPG"
        assert follower.take(steps(write(folder / "a/b/next.jpg", RED))).id == "a/b/next.jpg"
        others = [write(folder / name, RED) for name in (".x.jpg", ".d/x.jpg", "x.txt")]
        assert_nothing_more(follower, folder, *others, lambda: os.mkfifo(folder / "pipe.jpg"))


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF"])
def test_a_file_written_in_two_halves_comes_once_and_whole(folder, format):
    thumbnail = {"exif": b"Exif\0\0" + BLUE} if format == "JPEG" else {}
    content, path = picture(format=format, **thumbnail), folder / f"a.{format}"
    cut = len(content) * 2 // 3
    with Follower(folder, watch=True) as follower:
        halves = steps(write(path, content[:cut]), write(path, content[cut:], "ab"))
        assert follower.take(halves).payload == content
        assert_nothing_more(follower, folder)


def test_a_phones_heic_photo_is_not_taken_before_its_last_tile(folder, shared_data):
    content, path = (shared_data / "images/formats/IMG_5195.HEIC").read_bytes(), folder / "a.heic"
    with Follower(folder, watch=True) as follower:
        halves = steps(write(path, content[:-50_000]), write(path, content[-50_000:], "ab"))
        assert follower.take(halves).payload == content


def test_a_file_or_folder_renamed_into_place(folder, either_way):
    write(folder.parent / "batch/b.jpg", RED)()
    with Follower(folder, watch=True) as follower:
        part = folder / "a.jpg.part"
        assert follower.take(steps(write(part, RED), lambda: part.rename(folder / "a.jpg"))).payload
        moved = steps(lambda: (folder.parent / "batch").rename(folder / "batch"))
        assert follower.take(moved).id == "batch/b.jpg"
        assert_nothing_more(follower, folder)


def test_a_file_that_stays_truncated_is_handed_on_once(folder, either_way, monkeypatch):
    monkeypatch.setattr(watch, "PATIENCE_S", 0.02)
    write(folder / "a.jpg", RED[:-20])()
    with Follower(folder, watch=True) as follower:
        assert follower.take().payload == RED[:-20]
        monkeypatch.setattr(watch, "PATIENCE_S", 0)
        assert_nothing_more(follower, folder, (folder / "a.jpg").touch)


def test_only_a_new_picture_makes_an_old_name_new(folder, either_way):
    path = folder / "a.jpg"
    path.write_bytes(RED)
    with Follower(folder, watch=True) as follower:
        assert follower.take().payload == RED
        unchanged = [path.touch, lambda: path.chmod(0o600), write(path, b"a video", "ab")]
        assert_nothing_more(follower, folder, *unchanged)
        assert follower.take(steps(write(path, BLUE))).payload == BLUE


def test_a_file_deleted_and_put_back_is_new(folder):
    path = folder / "a.jpg"
    path.write_bytes(RED)
    with Follower(folder, watch=True) as follower:
        follower.source.done(follower.take().id)
        assert follower.take(steps(path.unlink, write(path, RED))).id == "a.jpg"


def test_the_folder_itself_may_be_replaced(folder, monkeypatch):
    monkeypatch.setattr(watch, "SWEEP_PAUSE_S", 0)
    with Follower(folder, watch=True) as follower:
        replaced = steps(lambda: shutil.rmtree(folder), write(folder / "a.jpg", RED))
        assert follower.take(replaced).id == "a.jpg"


def test_no_file_is_lost_when_the_kernels_queue_overflows(folder, monkeypatch):
    limit = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    if limit > 100_000:
        pytest.skip("this kernel's event queue is too long to fill quickly")
    monkeypatch.setattr(watch, "SWEEP_PAUSE_S", 600)

    def flood():
        for count in range(limit + 1):
            (folder / f"{count % 2}.txt").touch()
        (folder / "a.jpg").write_bytes(RED)

    with Follower(folder, watch=True) as follower:
        assert follower.take(steps(flood)).id == "a.jpg"


def test_after_a_restart_only_unfinished_and_changed_files_come(folder, tmp_path):
    for name in "abc":
        (folder / f"{name}.jpg").write_bytes(RED)
    with Follower(folder, watch=True, state_dir=tmp_path) as follower:
        assert [follower.take().id for _ in "abc"] == ["a.jpg", "b.jpg", "c.jpg"]
        follower.source.done("c.jpg")
    follower.source.done("a.jpg")
    (folder / "c.jpg").write_bytes(BLUE)
    with Follower(folder, watch=True, state_dir=tmp_path) as follower:
        assert [follower.take().id for _ in "bc"] == ["b.jpg", "c.jpg"]
        assert_nothing_more(follower, folder)
    with Follower(folder, state_dir=tmp_path) as unwatched:
        assert len(list(unwatched.source)) == 3


def test_files_deleted_unseen_are_forgotten_once_they_are_many(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "SWEEP_PAUSE_S", 0)
    record(Journal(tmp_path), {1: 1, 2: 1, 3: 1})
    for limit, left in ((3, {1, 2, 3}), (2, set())):
        monkeypatch.setattr(watch, "MAX_REMEMBERED_ABSENT", limit)
        with Follower(folder, watch=True, state_dir=tmp_path) as follower:
            assert_nothing_more(follower, folder)
        assert Journal(tmp_path).done_keys() == left


def record(log, versions):
    for key, version in versions.items():
        log.hand_out(key, version)
        log.finish(key)


@pytest.mark.parametrize("tail", [b"\7" * 5, bytes(4096), bytes(21)])
def test_the_journal_survives_a_torn_tail(tmp_path, tail):
    record(Journal(tmp_path), {1: 10, 2: 20})
    write(tmp_path / journal.FILE_NAME, tail, "ab")()
    record(Journal(tmp_path), {3: 30})
    assert [Journal(tmp_path).version(key) for key in (0, 1, 2, 3)] == [None, 10, 20, 30]


def test_the_journal_does_not_grow_with_rewrites_of_one_file(tmp_path):
    log = Journal(tmp_path)
    for version in range(1, 10_000):
        record(log, {1: version})
    assert (tmp_path / journal.FILE_NAME).stat().st_size < 16 * (journal.SPARE_RECORDS + 10)
    assert Journal(tmp_path).version(1) == 9_999


def test_a_name_in_flight_twice_is_done_when_both_are(tmp_path):
    log = Journal(tmp_path)
    log.hand_out(1, 10)
    record(log, {1: 11})
    assert Journal(tmp_path).version(1) is None
    log.finish(1)
    assert Journal(tmp_path).version(1) == 11


def test_a_full_disk_is_mentioned_once_and_made_up_for(tmp_path, monkeypatch, caplog):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    log = Journal(tmp_path)
    record(log, {1: 1})
    with monkeypatch.context() as disk:
        disk.setattr(os, "fdopen", full)
        disk.setattr(os, "fsync", full)
        record(log, {2: 1, 3: 1})
    assert len(caplog.records) == 1 and Journal(tmp_path).done_keys() == {1}
    log.close()
    assert Journal(tmp_path).done_keys() == {1, 2, 3}


def test_a_link_to_the_latest_picture_is_no_sample(folder, either_way):
    with Follower(folder, watch=True) as follower:
        assert follower.take(steps(write(folder / "a.jpg", RED))).id == "a.jpg"
        assert_nothing_more(follower, folder, lambda: (folder / "lastsnap.jpg").symlink_to("a.jpg"))
