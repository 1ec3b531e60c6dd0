import math
from collections.abc import Sequence
from typing import Any

from PIL import Image

from edge_agent.errors import ConfigError, SampleError, import_extra
from edge_agent.formats.wire import Info, Reply
from edge_agent.model.fit import ImageFit
from edge_agent.model.images import open_picture
from server_stub.backends.base import Backend, Query, each, threads_per_worker, usable_cores
from server_stub.backends.scores import Scorer
from server_stub.config import ServerSettings

GPU_BATCH = 16
# Processors scale the short side up and only then crop, so a thin strip would take gigabytes.
MAX_ASPECT_RATIO = 8


class HuggingFaceBackend(Backend):
    """An image classifier from Hugging Face, with its own preprocessing and labels."""

    def __init__(self, name: str, settings: ServerSettings) -> None:
        self._torch = import_extra("torch", "huggingface", "--huggingface")
        self._processor, model = _load(name)
        device = "cuda" if self._torch.cuda.is_available() else "cpu"
        self._model = model.to(device).eval()
        self._torch.set_num_threads(threads_per_worker(settings))
        self.workers = settings.workers or usable_cores()
        # On a CPU a batch is no quicker than its images one by one, and it delays them all.
        self.max_batch = settings.batch or (GPU_BATCH if device == "cuda" else 1)

        labels = [str(model.config.id2label[index]) for index in range(model.config.num_labels)]
        self._scorer = Scorer(labels, settings.score_tail)
        self._fit = fit = _fit_of(self._processor)
        self.info = Info(labels, fit.size if fit else None, bool(fit and fit.mode == "squash"))
        self.description = f"answering with {name} on the {device}: {len(labels)} classes"
        # The first pass is slow, and should not count towards a request's cost.
        self._classify([self._pixels(Image.new("RGB", (256, 256)))])

    def answer(self, queries: Sequence[Query]) -> Sequence[Reply | SampleError]:
        prepared = each(self._prepare, queries)
        readable = [pixels for pixels in prepared if not isinstance(pixels, SampleError)]
        rows = iter(self._classify(readable) if readable else ())
        return [
            pixels
            if isinstance(pixels, SampleError)
            else self._scorer.reply(next(rows), query.score_tail)
            for pixels, query in zip(prepared, queries, strict=True)
        ]

    def _prepare(self, query: Query) -> Any:
        if not isinstance(query.payload, bytes):
            raise SampleError("the model takes images, not rows of numbers")
        image = open_picture(query.payload, needed=self._fit.scaled if self._fit else None)
        longest = min(image.size) * MAX_ASPECT_RATIO
        if max(image.size) > longest and not self.info.squash:
            x, y = (max(0, side - longest) // 2 for side in image.size)
            image = image.crop((x, y, image.width - x, image.height - y))
        return self._pixels(image)

    def _pixels(self, image: Image.Image) -> Any:
        return self._processor(image, return_tensors="pt")["pixel_values"]

    def _classify(self, images: Sequence[Any]) -> list[Any]:
        with self._torch.inference_mode():
            batch = self._torch.cat(images).to(self._model.device, self._model.dtype)
            probabilities = self._model(pixel_values=batch).logits.float().softmax(-1).cpu()
        return list(probabilities.numpy())


def _load(name: str) -> tuple[Any, Any]:
    transformers = import_extra("transformers", "huggingface", "--huggingface")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        model, loading = transformers.AutoModelForImageClassification.from_pretrained(
            name, trust_remote_code=False, output_loading_info=True
        )
    except Exception as error:  # The hub, the files and each architecture fail in their own ways.
        reason = str(error).strip().partition("\n")[0]
        raise ConfigError(
            f"cannot load {name} ({reason:.200}): give --huggingface the name or folder of an "
            "image classifier for Transformers, such as microsoft/resnet-50"
        ) from error
    # Transformers gives a bare backbone a head of random weights.
    if loading["missing_keys"]:
        raise ConfigError(f"{name} has no trained classification head: give a fine-tuned model")
    picks_one = model.config.problem_type in (None, "single_label_classification")
    if model.config.num_labels < 2 or not picks_one:
        raise ConfigError(f"{name} does not pick one class of several: wrap it in a --function")
    return processor, model


def _fit_of(processor: Any) -> ImageFit | None:
    """The size that the processor scales pictures to, before any crop."""
    size = dict(getattr(processor, "size", None) or {})
    crop_share = getattr(processor, "crop_pct", None) or 1
    if side := size.get("shortest_edge"):
        side = math.ceil(side / crop_share)
        return ImageFit((side, side), "crop")
    if size.get("width") and size.get("height"):
        width, height = (math.ceil(size[side] / crop_share) for side in ("width", "height"))
        return ImageFit((width, height), "squash")
    return None
