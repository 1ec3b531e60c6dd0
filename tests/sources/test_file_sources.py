import io
import os
import threading

import msgspec
import pytest
from PIL import Image

from edge_agent.errors import ConfigError
from edge_agent.sources import files, open_source
from support.sampling import picture


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(picture())


def samples(name, **options):
    with open_source(str(name), **options) as source:
        return list(source)


def test_a_folder_gives_its_images_sorted_by_relative_path(tmp_path):
    wanted = ["B.PNG", "a-1/z.jpg", "a.Jpeg", "a/b/c.jpg", "d.jpg/e.jpg", "кот 猫.jpg"]
    fill(tmp_path, *wanted, "notes.txt", "jpg", "._a.jpg", ".cache/x.jpg", "@eaDir/y.jpg")
    os.mkfifo(tmp_path / "pipe.jpg")
    with open_source(str(tmp_path)) as source:
        assert (source.length, source.live) == (len(wanted), False)
        assert [(sample.id, sample.payload) for sample in source] == [
            (name, picture()) for name in sorted(wanted)
        ]


def test_a_name_that_is_not_utf8_still_gives_a_distinct_json_id(tmp_path):
    fill(tmp_path, os.fsdecode(b"caf\xe8.jpg"), os.fsdecode(b"caf\xe9.jpg"))
    ids = msgspec.json.decode(msgspec.json.encode([sample.id for sample in samples(tmp_path)]))
    assert ids == [r"caf\xe8.jpg", r"caf\xe9.jpg"]


def test_links_are_followed_but_give_no_folder_twice(tmp_path):
    fill(tmp_path, "in/day/a.jpg", "out/b.jpg", "beside.jpg")
    links = {
        "in/alias": "in/day",
        "in/day/loop": "in",
        "in/up": ".",
        "in/out": "out",
        "in/out2": "out",
        "out/back": "in",
        "in/self": "in/self",
        "in/z.jpg": "beside.jpg",
    }
    for link, target in links.items():
        (tmp_path / link).symlink_to(tmp_path / target)
    assert [sample.id for sample in samples(tmp_path / "in")] == ["day/a.jpg", "out/b.jpg", "z.jpg"]


def test_a_file_that_cannot_be_read_gets_an_error(tmp_path):
    fill(tmp_path, "deleted.jpg", "huge.jpg", "ok.jpg")
    os.truncate(tmp_path / "huge.jpg", files.MAX_IMAGE_BYTES + 1)
    (tmp_path / "link.jpg").symlink_to("nowhere")
    source = open_source(str(tmp_path))
    (tmp_path / "deleted.jpg").unlink()
    missing = "cannot read the file: No such file or directory"
    assert [sample.error for sample in source] == [missing, files.IMAGE_TOO_LARGE, missing, None]


def test_one_file_is_named_by_its_name_and_needs_no_suffix(tmp_path):
    fill(tmp_path, "snapshot")
    assert [(s.id, s.payload) for s in samples(tmp_path / "snapshot")] == [("snapshot", picture())]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("absent", {}, "No such file"),
        ("", {}, "the source is empty"),
        ("empty", {}, "no images in"),
        ("rows.csv", {}, "the model reads images"),
        ("notes.txt", {}, "not an image"),
        ("clip.mp4", {}, "cannot read the video"),
        ("a.jpg", {"watch": True}, "--watch follows a folder"),
        ("a.jpg", {"features": ["x"]}, "the model reads rows"),
        ("clip.mp4", {"features": ["x"]}, "the model reads rows"),
        ("empty", {"features": ["x"]}, "the model reads rows"),
        ("picamera", {"features": ["x"]}, "the model reads rows"),
        ("book.xlsx", {"features": ["x"]}, "save the sheet as CSV"),
        ("gopher://me:secret@127.0.0.1/", {}, "over gopher://"),
        ("me:secret@127.0.0.1/stream", {}, "such as rtsp://"),
    ],
)
def test_a_source_that_cannot_work_is_refused(tmp_path, monkeypatch, name, options, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    for file in ("a.jpg", "rows.csv", "notes.txt", "clip.mp4", "book.xlsx"):
        (tmp_path / file).write_text("x\n1\n")
    with pytest.raises(ConfigError, match=message) as refusal:
        open_source(name, **options)
    assert "secret" not in str(refusal.value)


def piped(tmp_path, content):
    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=(tmp_path / "pipe").write_bytes, args=(content,))
    writer.start()
    found = samples(tmp_path / "pipe")
    writer.join()
    return found


def test_a_pipe_carries_one_image(tmp_path):
    png = picture(format="PNG")
    assert [(sample.id, sample.payload) for sample in piped(tmp_path, png)] == [("1", png)]


def test_a_pipe_carries_jpegs_back_to_back(tmp_path):
    red, blue = picture("red"), picture("blue")
    found = piped(tmp_path, red + blue[:-5] + blue + red[:-5])
    assert [sample.payload for sample in found] == [red, None, blue, None]
    assert [bool(sample.error) for sample in found] == [False, True, False, True]


def test_the_maps_attached_to_a_phone_photo_are_not_samples(tmp_path):
    photo = picture(format="MPO", save_all=True, append_images=[Image.new("L", (8, 8))])
    first, second = piped(tmp_path, photo + picture("blue"))
    assert photo.startswith(first.payload) and second.payload == picture("blue")


def test_a_link_to_a_picture_does_not_make_a_second_sample(tmp_path):
    fill(tmp_path, "in/day/a.jpg", "in/.store/b.jpg", "c.jpg")
    links = {
        "last.jpg": "day/a.jpg",
        "b.jpg": ".store/b.jpg",
        "c.jpg": "../c.jpg",
        "d.jpg": "c.jpg",
    }
    for name, target in links.items():
        (tmp_path / "in" / name).symlink_to(target)
    assert [sample.id for sample in samples(tmp_path / "in")] == ["b.jpg", "c.jpg", "day/a.jpg"]


def encoded(kind, height=50):
    Image.effect_noise((100, height), 60).convert("RGB").save(file := io.BytesIO(), kind)
    return file.getvalue()


def payloads(tmp_path, content):
    return [sample.payload or sample.error for sample in piped(tmp_path, content)]


def test_pngs_on_a_pipe_are_all_read(tmp_path):
    pictures = [encoded("PNG", height) for height in range(100, 1001, 100)]
    *whole, last = payloads(tmp_path, b"".join(pictures) + pictures[0][:-20])
    assert whole == pictures and "damaged" in last


@pytest.mark.parametrize(
    "kinds",
    [
        *([kind] * 2 for kind in ("BMP", "GIF", "TIFF", "WEBP", "PPM")),
        ["PNG", "JPEG"],
        ["JPEG", "PNG"],
    ],
)
def test_pictures_that_cannot_be_split_give_an_error(tmp_path, kinds):
    first = encoded(kinds[0])
    assert payloads(tmp_path, first) == [first]
    (tmp_path / "pipe").unlink()
    assert "all JPEG or all PNG" in payloads(tmp_path, first + encoded(kinds[1]))[1]
