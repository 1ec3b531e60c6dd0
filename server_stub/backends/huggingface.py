import math
from collections.abc import Sequence
from typing import Any

from PIL import Image

from edge_agent.errors import ConfigError, SampleError, import_extra
from edge_agent.formats.wire import Info, Reply
from edge_agent.model.fit import ImageFit
from server_stub.backends.base import (
    Backend,
    Query,
    described_classes,
    each,
    picture_of,
    threads_per_worker,
    usable_cores,
)
from server_stub.backends.scores import Scorer
from server_stub.backends.zero_shot import ZERO_SHOT_EXAMPLE, ZERO_SHOT_TYPES, ZeroShot
from server_stub.config import ServerSettings

GPU_BATCH = 16
# Processors scale the short side up and only then crop, so a thin strip would take gigabytes.
MAX_ASPECT_RATIO = 8


class HuggingFaceBackend(Backend):
    """A model from Hugging Face with its own preprocessing, and its own classes or the user's."""

    def __init__(self, name: str, settings: ServerSettings) -> None:
        self._torch = import_extra("torch", "huggingface", "--huggingface")
        classes = described_classes(settings) if settings.classes or settings.describe else {}
        self._processor, model, tokenizer = _load(name, classes)
        device = "cuda" if self._torch.cuda.is_available() else "cpu"
        self._model = model.to(device).eval()
        self._torch.set_num_threads(threads_per_worker(settings))
        self.workers = settings.workers or usable_cores()
        # On a CPU a batch is no quicker than its images one by one, and it delays them all.
        self.max_batch = settings.batch or (GPU_BATCH if device == "cuda" else 1)

        self._zero_shot = ZeroShot(model, tokenizer, classes) if classes else None
        labels = list(classes) or [
            str(model.config.id2label[index]) for index in range(model.config.num_labels)
        ]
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
        image = picture_of(query, self._fit.scaled if self._fit else None)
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
            if self._zero_shot:
                logits = self._zero_shot.logits(batch)
            else:
                logits = self._model(pixel_values=batch).logits
            probabilities = logits.float().softmax(-1).cpu()
        return list(probabilities.numpy())


def _load(name: str, classes: dict[str, str]) -> tuple[Any, Any, Any]:
    """The image processor, the model and, for a model that reads text, its tokenizer."""
    transformers = import_extra("transformers", "huggingface", "--huggingface")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    def load(kind: str, **options: bool) -> Any:
        try:
            loader = getattr(transformers, kind)
            return loader.from_pretrained(name, trust_remote_code=False, **options)
        except Exception as error:  # The hub, the files and each architecture fail differently.
            reason = str(error).strip().partition("\n")[0]
            example = ZERO_SHOT_EXAMPLE if classes else "microsoft/resnet-50"
            raise ConfigError(
                f"cannot load {name} ({reason:.200}): give --huggingface the name or folder of an "
                f"image classifier for Transformers, such as {example}"
            ) from error

    reads_text = load("AutoConfig").model_type in ZERO_SHOT_TYPES
    if classes and not reads_text:
        raise ConfigError(
            f"{name} cannot be told its classes: remove --classes, "
            f"or use a CLIP or SigLIP model, such as {ZERO_SHOT_EXAMPLE}"
        )
    processor = load("AutoImageProcessor")
    kind = "AutoModel" if classes else "AutoModelForImageClassification"
    model, loading = load(kind, output_loading_info=True)
    # Transformers gives a bare backbone a head of random weights.
    if loading["missing_keys"]:
        can_be_told = reads_text and not classes
        remedy = "name its classes with --classes" if can_be_told else "give a fine-tuned model"
        raise ConfigError(f"{name} has no trained classification head: {remedy}")
    if classes:
        return processor, model, load("AutoTokenizer")
    picks_one = model.config.problem_type in (None, "single_label_classification")
    if model.config.num_labels < 2 or not picks_one:
        raise ConfigError(f"{name} does not pick one class of several: wrap it in a --function")
    return processor, model, None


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
