import numpy as np
import pytest

from edge_agent.sources.caller import to_sample


@pytest.mark.parametrize("shape", [(4, 6), (4, 6, 1), (4, 6, 3)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_picture_keeps_its_pixels_when_the_array_is_reused(shape, order):
    pixels = np.random.default_rng(0).integers(1, 256, shape, np.uint8)
    buffer = pixels.copy(order)
    sample = to_sample(buffer, "1", None)
    buffer[:] = 0
    np.testing.assert_array_equal(sample.payload, pixels.squeeze())
