import io

import numpy as np
import pytest
from matplotlib.cbook import get_sample_data
from PIL import Image

from edge_agent.model.images import decode_picture, open_picture
from edge_agent.pipeline.gate import DETAIL, MIN_TOLERANCE, Gate, cells_of, halved

with get_sample_data("grace_hopper.jpg") as file:
    VIEW = np.asarray(Image.open(file).resize((320, 240)), np.float32)


class Camera:
    """Shows a gate two noisy JPEG frames a second."""

    def __init__(self, noise=2, region=None):
        self.gate, self.now_s, self.region = Gate(10), 0.0, region
        self.noise = np.random.default_rng(0).normal(0, noise, (11, *VIEW.shape))

    def show(self, view):
        self.now_s += 0.5
        pixels = view + self.noise[int(2 * self.now_s) % len(self.noise)]
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "JPEG")
        return self.gate.see(cells_of(open_picture(file.getvalue()), self.region), self.now_s)

    def settle(self, views):
        return [self.show(view) for view in views][-1]


def with_spot(view, top, left, side=6, contrast=80):
    view = view.copy()
    spot = view[top : top + side, left : left + side]
    spot += contrast if spot.mean() < 128 else -contrast
    return view


def with_leaves(count):
    for down, across in np.random.default_rng(1).integers(0, 3, (count, 2)):
        view = VIEW.copy()
        view[60:140, 120:200] = VIEW[60 + down : 140 + down, 120 + across : 200 + across]
        yield view


def test_an_unchanged_scene_is_looked_at_ever_more_rarely():
    gate, cells, looks_s = Gate(10), cells_of(Image.new("RGB", (8, 8))), []
    for now_s in range(1000):
        if not (scene := gate.see(cells, now_s)).recall(now_s):
            scene.remember("empty", now_s)
            looks_s.append(now_s)
    assert looks_s == [0, 10, 20, 40, 80, 160, 320, 620, 920]


@pytest.mark.parametrize("noise", [2, 12])
def test_noise_and_the_exposure_are_no_change_but_a_small_object_is(noise):
    camera = Camera(noise)
    usual = camera.settle([VIEW] * 15)
    assert all(camera.show(VIEW * light) is usual for light in [0.98, 1.02] * 10)
    for top, left in np.random.default_rng(0).integers(0, 230, (10, 2)):
        assert camera.show(with_spot(VIEW, top, left)) is not usual
        assert camera.show(VIEW) is usual


def test_light_that_fades_to_half_takes_only_a_few_looks():
    camera = Camera()
    assert len({camera.show(VIEW * light) for light in np.linspace(1, 0.5, 200)}) <= 8


def test_what_creeps_in_adds_up():
    camera = Camera()
    usual = camera.settle([VIEW] * 15)
    assert camera.settle(with_spot(VIEW, 50, 50, 12, n / 4) for n in range(120)) is not usual


def test_leaves_are_learned_and_hide_neither_the_rest_nor_something_large():
    camera, views = Camera(), list(with_leaves(100))
    usual = camera.settle(views[:60])
    assert sum(camera.show(view) is usual for view in views[60:]) >= 38
    assert camera.show(with_spot(views[0], 200, 20)) is not usual
    assert camera.show(with_spot(views[0], 80, 120, side=40)) is not usual


def test_a_picture_that_always_changes_does_not_blind_it():
    camera = Camera()
    scenes = [camera.show(np.roll(VIEW, 9 * step, axis=1)) for step in range(35)]
    assert len(set(scenes)) == 35
    assert camera.show(VIEW) is not camera.show(with_spot(VIEW, 100, 100))


def test_it_rests_while_every_frame_changes_and_no_longer():
    camera, views = Camera(), [np.roll(VIEW, 9 * step, axis=1) for step in range(1, 71)]
    scenes = [None if camera.gate.lets_through() else camera.show(v) for v in views + [VIEW] * 20]
    assert all(scenes[:30]) and scenes[30:70].count(None) == 30 and all(scenes[78:])


def test_nightfall_is_the_same_view_in_another_light():
    camera = Camera()
    day = camera.settle([VIEW] * 15)
    dark = 0.4 * np.asarray(Image.fromarray(np.uint8(VIEW)).convert("L").convert("RGB"))
    assert not camera.show(with_spot(dark, 50, 50, side=40)).is_familiar
    night = camera.show(dark)
    assert night is not day and night.is_familiar
    assert camera.settle([dark] * 10) is night


def test_colour_counts_and_only_within_the_region():
    red, green = (np.broadcast_to(colour, VIEW.shape) for colour in ([200, 0, 0], [0, 200, 0]))
    camera = Camera(region=(0.5, 0, 1, 1))
    assert camera.show(red) is not camera.show(green)
    assert camera.show(VIEW) is camera.show(with_spot(VIEW, 50, 50, side=40))


@pytest.mark.parametrize("size", [(640, 480), (1277, 961), (1920, 1080)])
@pytest.mark.parametrize("region", [None, (0.21, 0.1, 0.88, 0.77)])
def test_a_jpeg_shows_the_same_scene_at_any_size_of_decode(size, region):
    Image.fromarray(np.uint8(VIEW)).resize(size).save(file := io.BytesIO(), "JPEG")
    small, large = (
        decode_picture(file.getvalue(), region, needed) for needed in (lambda _: DETAIL, None)
    )
    assert small.width <= large.width / 2
    coarse, fine = (cells_of(halved(each, region), region) for each in (small, large))
    assert abs(coarse - fine).max() <= MIN_TOLERANCE / 2


def test_it_is_quiet_until_two_frames_in_a_row_have_changed():
    camera, quiet = Camera(), []
    for shift in [0, 0, 0, 9, 9, 18, 27, 36, 36, 36]:
        camera.gate.lets_through()
        quiet.append(camera.gate.is_quiet)
        camera.show(np.roll(VIEW, shift, axis=1))
    assert quiet == [True] * 7 + [False, False, True]
