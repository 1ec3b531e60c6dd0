from dataclasses import dataclass

from PIL import Image, ImageOps

from edge_agent.config import ResizeMode
from edge_agent.errors import ConfigError
from edge_agent.model.images import Region, Size, open_picture
from edge_agent.records import Picture

# Bilinear is quicker, but costs a small model several points of accuracy.
RESAMPLING = Image.Resampling.BICUBIC


def unsquashed(image: Image.Image) -> Image.Image:
    """A model's input in its picture's own proportions, within reason."""
    aspect = min(max(image.info.get("aspect", image.width / image.height), 1 / 4), 4)
    side = min(image.size)
    size = round(side * max(aspect, 1)), round(side / min(aspect, 1))
    return image.resize(size, Image.Resampling.BILINEAR)


@dataclass(frozen=True)
class ImageFit:
    """Fit a picture of any shape to a model's input."""

    size: Size
    mode: ResizeMode = "squash"
    region: Region | None = None
    grey: bool = False

    def __post_init__(self) -> None:
        match self.region:
            case None:
                return
            case (left, top, right, bottom) if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
                return
        raise ConfigError(
            "the region must be left, top, right and bottom, as fractions of the picture from "
            "0 to 1: for the right half, give 0.5,0,1,1"
        )

    def scaled(self, size: Size) -> Size:
        """What a picture of this size is scaled to, before it is cropped or padded."""
        if self.mode == "squash":
            return self.size
        (width, height), choose = size, max if self.mode == "crop" else min
        scale = choose(self.size[0] / width, self.size[1] / height)
        return max(1, round(width * scale)), max(1, round(height * scale))

    def apply(self, picture: Picture) -> Image.Image:
        """What the model sees. Raises SampleError."""
        image = open_picture(picture, self.region, self.scaled)
        if self.grey:
            image = image.convert("L")
        if image.size == self.size:
            return image
        if self.mode == "crop":
            return ImageOps.fit(image, self.size, RESAMPLING)
        aspect = image.width / image.height
        image = image.resize(self.scaled(image.size), RESAMPLING)
        image.info["aspect"] = aspect
        return image if image.size == self.size else ImageOps.pad(image, self.size, RESAMPLING)
