"""Settle how pixels become a model's input values, or refuse. Never guess."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import ConfigError
from edge_agent.model.runtime import Model, Normalisation, Quantization, TensorSpec

log = logging.getLogger(__name__)

_RAW = Normalisation((0,), (1,))
_PLAIN = {
    "0 to 1": Normalisation((0,), (255,)),
    "-1 to 1": Normalisation((127.5,), (127.5,)),
    "0 to 255": _RAW,
}
_USUAL = _PLAIN | {"ImageNet": Normalisation((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))}

# These are shares of the range. Calibration images rarely reach both extremes exactly.
_PLAIN_TOLERANCE = 0.02
_MAX_CLIPPED = 0.3
_MIN_USED = 0.6


def normalised(normalisation: Normalisation, channels: int) -> NDArray[np.float64]:
    """For each channel, the real input value of each of the 256 pixel values."""
    mean, std = (np.broadcast_to(values, channels)[:, None] for values in normalisation)
    table: NDArray[np.float64] = (np.arange(256.0) - mean) / std
    return table


def settle_normalisation(model: Model, given: Normalisation, channels: int) -> Normalisation:
    """The user's values, else the metadata's, else those that a quantized range makes plain."""
    spec = model.runtime.input
    quantization = spec.quantization or model.inner_quantization
    if spec.dtype.kind != "f" and not quantization:
        if spec.dtype != np.uint8:
            raise ConfigError(f"its {spec.dtype} input has no scale: convert it again")
        quantization = Quantization(1, 0, spec.dtype)

    embedded = model.normalisation
    if embedded and not (_is_well_formed(embedded, channels) and _fits(embedded, quantization)):
        embedded = None
    settled = embedded or (_plain(quantization) if quantization else None)
    usual = _usual_values(quantization, channels)
    if not given.mean and not given.std:
        if settled:
            return settled
        if quantization and not usual:
            raise ConfigError(
                "its input spans {:.3g} to {:.3g}, which no usual scaling of pixels does, so it "
                "probably takes a spectrogram of sound: use an image or row classifier, or for "
                "pictures scaled another way, give its mean and std".format(*quantization.range)
            )
        raise ConfigError(
            "the file does not say how to normalise pixels: give the --mean and --std that it was "
            f"trained with{usual}"
        )

    _check_given(given, channels, usual)
    if quantization and not _fits(given, quantization):
        remedy = f"give those it was trained with{usual}"
        (low, high), (least, most) = _extremes(given), quantization.range
        raise ConfigError(
            f"{as_flags(given)} turns pixels into {low:.3g} to {high:.3g}, "
            f"but its input spans {least:.3g} to {most:.3g}: "
            + ("leave both out, since the file settles them" if settled else remedy)
        )
    if embedded and not np.allclose(_extremes(given), _extremes(embedded), atol=0.02):
        log.warning("%s overrides the %s in %s", as_flags(given), as_flags(embedded), model.name)
    return given


def settle_remote_normalisation(
    spec: TensorSpec, given: Normalisation, channels: int
) -> Normalisation:
    """Check the user's values for a remote model, of which only the input's type is known."""
    try:
        if spec.dtype == np.uint8:
            if given.mean or given.std:
                raise ConfigError("it takes plain UINT8 pixels: leave out --mean and --std")
            return _RAW
        _check_given(given, channels, _usual_values(None, channels))
    except ConfigError as error:
        raise ConfigError(str(error).replace("--", "--server-")) from None
    return given


def as_flags(normalisation: Normalisation) -> str:
    return f"--mean {_joined(normalisation.mean)} --std {_joined(normalisation.std)}"


def _joined(values: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in values)


def _is_well_formed(normalisation: Normalisation, channels: int) -> bool:
    """Whether it has a value for each channel, in pixel units."""
    return _suits(normalisation, channels) and not _is_on_unit_scale(normalisation)


def _suits(normalisation: Normalisation, channels: int) -> bool:
    return all(len(part) in (1, channels) and np.isfinite(part).all() for part in normalisation)


def _is_on_unit_scale(normalisation: Normalisation) -> bool:
    return min(normalisation.std) < 1 or all(0 < mean < 1 for mean in normalisation.mean)


def _check_given(given: Normalisation, channels: int, usual: str) -> None:
    if not given.mean or not given.std:
        raise ConfigError(f"--mean and --std go together: give both{usual}")
    if not _suits(given, channels):
        counts = "one number each, as it is grey" if channels == 1 else "one number or three each"
        raise ConfigError(f"{as_flags(given)} does not fit its channels: give {counts}")
    if _is_on_unit_scale(given):
        scaled = Normalisation(*([255 * value for value in part] for part in given))
        raise ConfigError(
            "--mean and --std are in pixel units, 0 to 255, and these look like a scale of 0 to 1: "
            f"multiply them by 255, as in {as_flags(scaled)}"
        )


def _extremes(normalisation: Normalisation) -> tuple[float, float]:
    table: NDArray[Any] = normalised(normalisation, max(map(len, normalisation)))
    return float(table.min()), float(table.max())


def _plain(quantization: Quantization) -> Normalisation | None:
    # 16-bit ranges are always symmetric, so 0 to 1 and -1 to 1 look alike.
    if quantization.dtype.itemsize == 1:
        for candidate in _PLAIN.values():
            low, high = _extremes(candidate)
            if np.allclose(quantization.range, (low, high), atol=_PLAIN_TOLERANCE * (high - low)):
                return candidate
    return None


def _fits(normalisation: Normalisation, quantization: Quantization | None) -> bool:
    """False if many pixel values would saturate, or much of the range would go unused."""
    if quantization is None:
        return True
    (low, high), (least, most) = _extremes(normalisation), quantization.range
    if quantization.zero_point == 0 and low >= 0:
        least = 0  # Symmetric quantization wastes the negative half on such inputs.
    shared = min(high, most) - max(low, least)
    return shared >= (1 - _MAX_CLIPPED) * (high - low) and shared >= _MIN_USED * (most - least)


def _usual_values(quantization: Quantization | None, channels: int) -> str:
    """The end of a sentence that suggests those which would be accepted, if any would."""
    fitting = "; ".join(
        f"{as_flags(values)} ({name})"
        for name, values in _USUAL.items()
        if _suits(values, channels) and _fits(values, quantization)
    )
    return fitting and f", usually {fitting}"
