"""Classes from their names alone, by a model that sets pictures against text."""

from collections.abc import Mapping
from typing import Any

from edge_agent.errors import ConfigError

ZERO_SHOT_TYPES = ("clip", "siglip")
ZERO_SHOT_EXAMPLE = "google/siglip-base-patch16-224"


class ZeroShot:
    """Reads each class's prompt once, so that a picture takes only the model's vision half."""

    def __init__(self, model: Any, tokenizer: Any, classes: Mapping[str, str]) -> None:
        # Both families were trained on lower case, but SigLIP 2's tokenizer does not see to it.
        prompts = [
            (text or f"this is a photo of {name.replace('_', ' ')}.").lower()
            for name, text in classes.items()
        ]
        max_tokens = model.config.text_config.max_position_embeddings
        for name, tokens in zip(classes, tokenizer(prompts)["input_ids"], strict=True):
            if len(tokens) > max_tokens:
                raise ConfigError(
                    f"the prompt for {name!r:.60} has {len(tokens)} tokens, and the model reads "
                    f"{max_tokens}: give it a shorter text with --describe"
                )
        # SigLIP reads its answer at the last place, so the padding must be as in its training.
        texts = tokenizer(prompts, padding="max_length", max_length=max_tokens, return_tensors="pt")
        if len(texts["input_ids"].unique(dim=0)) < len(prompts):
            raise ConfigError(
                "the model reads two of the classes as the same text: "
                "tell them apart in English with --describe"
            )
        self._model = model.requires_grad_(False)
        self._texts = _unit(model.get_text_features(**texts.to(model.device)))

    def logits(self, pixels: Any) -> Any:
        """SigLIP's bias is the same for every class, so a softmax does without it."""
        pictures = _unit(self._model.get_image_features(pixel_values=pixels))
        return self._model.logit_scale.exp() * pictures @ self._texts.T


def _unit(output: Any) -> Any:
    return output.pooler_output / output.pooler_output.norm(dim=-1, keepdim=True)
