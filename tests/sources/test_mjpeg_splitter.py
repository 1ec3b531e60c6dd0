import io
import random

from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from edge_agent.sources.mjpeg import JPEG_END, JPEG_START, JpegSplitter
from support.sampling import picture


def noise(**options):
    file = io.BytesIO()
    Image.frombytes("RGB", (32, 32), random.Random(0).randbytes(3072)).save(file, "JPEG", **options)
    return file.getvalue()


JPEGS = [
    noise(),
    noise(progressive=True),
    noise(restart_marker_blocks=1),
    noise(exif=b"Exif\0\0" + picture()),
    noise()[:-2] + b"\xff\xff" + JPEG_END,
]
MARKERS = [JPEG_START, JPEG_END, b"\xff", b"\xff\xe1", b"\xff\xda\0\0", b"\0\2"]
GARBAGE = st.lists(st.sampled_from(MARKERS) | st.binary(max_size=40), max_size=30).map(b"".join)
quick = settings(max_examples=200, derandomize=True, deadline=None)


def split(stream, step, splitter=None):
    splitter = splitter or JpegSplitter()
    blocks = (stream[start : start + step] for start in range(0, len(stream), step))
    return [frame for block in blocks for frame in splitter.feed(block)]


@quick
@given(
    st.lists(st.sampled_from(JPEGS), max_size=4),
    st.sampled_from([b"", b"\0\0\xff", b"\r\n--frame\r\nContent-Type: image/jpeg\r\n\r\n"]),
    st.integers(1, 3000),
)
def test_frames_come_out_whole_wherever_the_stream_is_cut(jpegs, between, step):
    assert split(between + between.join(jpegs), step) == jpegs


@quick
@given(GARBAGE, st.integers(1, 50))
def test_garbage_is_bounded_and_recovered_from(garbage, step):
    limit, jpeg = 2000, JPEGS[0]
    frames = split(garbage + jpeg * 5, step, JpegSplitter(limit))
    assert frames == split(garbage + jpeg * 5, 10**6, JpegSplitter(limit))
    assert frames[-1] == jpeg
    for frame in filter(None, frames):
        assert frame.startswith(JPEG_START) and frame.endswith(JPEG_END) and len(frame) <= limit


def test_a_frame_that_never_ends_is_given_up():
    splitter = JpegSplitter(10_000)
    frames = splitter.feed(JPEGS[0][:-2])
    for _ in range(100):
        frames += splitter.feed(bytes(1000))
        assert len(splitter.unfinished) < 10_000
    assert frames + splitter.feed(JPEGS[1]) == [None, JPEGS[1]]
