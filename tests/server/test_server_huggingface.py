"""Runs where the `huggingface` extra is installed. It builds its models, so it needs no hub."""

import io

import numpy as np
import pytest
from PIL import Image

from edge_agent.errors import ConfigError, SampleError
from server_stub.backends import load_backend
from server_stub.backends.base import Query
from server_stub.config import ServerSettings
from support.servers import picture_file

torch = pytest.importorskip("torch", reason="the huggingface extra is not installed")
transformers = pytest.importorskip("transformers", reason="the huggingface extra is not installed")

LABELS = ["owl", "bat", "moth"]


def save_model(folder, kind, **options):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8], depths=[1], id2label=dict(enumerate(LABELS)), **options
    )
    model = kind(config).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ConvNextImageProcessor", "size": 28, "crop_pct": 0.875}'
    )
    return model


def test_a_batch_gets_the_models_own_answers_and_a_bad_sample_spoils_no_other(tmp_path):
    model = save_model(tmp_path, transformers.ResNetForImageClassification)
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    backend = load_backend(ServerSettings(huggingface=str(tmp_path), batch=8))
    assert (backend.info.labels, backend.info.input_size) == (LABELS, (32, 32))

    files = [picture_file(*look) for look in (("red", (50, 40)), ("blue", (3, 3)), ("tan", (1, 8)))]
    strip = picture_file("tan", (1, 5_000_000))
    payloads = [files[0], b"junk", files[1], {"x": 1.0}, strip]
    outcomes = backend.answer([Query(None, payload) for payload in payloads])
    assert all(isinstance(outcome, SampleError) for outcome in outcomes[1::2])
    for file, reply in zip(files, outcomes[::2], strict=True):
        logits = model(**processor(Image.open(io.BytesIO(file)), return_tensors="pt")).logits
        expected = logits.softmax(-1)[0].detach().numpy()
        np.testing.assert_allclose([reply.scores[name] for name in LABELS], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("ResNetModel", {}, "no trained classification head"),
        ("ResNetForImageClassification", {"problem_type": "regression"}, "one class of several"),
    ],
)
def test_a_model_that_is_no_classifier_is_refused(tmp_path, kind, options, words):
    save_model(tmp_path, getattr(transformers, kind), **options)
    with pytest.raises(ConfigError, match=words):
        load_backend(ServerSettings(huggingface=str(tmp_path)))


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="cannot load"):
        load_backend(ServerSettings(huggingface=str(tmp_path)))


def save_text_model(folder, family):
    """A small model of the real class, with random weights and a tokenizer of whole words."""
    tokenizers = pytest.importorskip("tokenizers")
    words = ["<pad>", "<unk>", "this", "is", "a", "photo", "of", ".", "owl", "bat", "night", "</s>"]
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    core.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", None, [("</s>", 11)])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>")
    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        text_config=small | {"vocab_size": 12, "max_position_embeddings": 12, "eos_token_id": 11},
        vision_config=small | {"image_size": 32, "patch_size": 16},
    )
    torch.manual_seed(0)
    model = getattr(transformers, f"{family}Model")(config).eval()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "SiglipImageProcessor", "size": {"height": 32, "width": 32}}'
    )
    return model, tokenizer


@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_named_classes_get_the_whole_models_own_answer(tmp_path, family):
    model, tokenizer = save_text_model(tmp_path, family)
    named = {"classes": ("Night_Owl", "bat"), "describe": {"bat": "a night bat"}}
    backend = load_backend(ServerSettings(huggingface=str(tmp_path), **named))
    (reply,) = backend.answer([Query(None, picture_file())])

    prompts = ["this is a photo of night owl.", "a night bat"]
    texts = tokenizer(prompts, padding="max_length", max_length=12, return_tensors="pt")
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path)
    pixels = processor(Image.open(io.BytesIO(picture_file())), return_tensors="pt")
    expected = model(**texts, **pixels).logits_per_image.softmax(-1)[0].detach().numpy()
    assert backend.info.labels == ["Night_Owl", "bat"]
    np.testing.assert_allclose([reply.scores[n] for n in named["classes"]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("named", "words"),
    [
        ({}, "name its classes with --classes"),
        ({"classes": ("猫", "犬")}, "as the same text"),
        ({"classes": ("owl", "bat"), "describe": {"bat": "a bat " * 9}}, "a shorter text"),
    ],
)
def test_classes_that_the_model_cannot_read_are_refused(tmp_path, named, words):
    save_text_model(tmp_path, "CLIP")
    with pytest.raises(ConfigError, match=words):
        load_backend(ServerSettings(huggingface=str(tmp_path), **named))


def test_a_classifier_takes_no_other_classes(tmp_path):
    save_model(tmp_path, transformers.ResNetForImageClassification)
    with pytest.raises(ConfigError, match="remove --classes"):
        load_backend(ServerSettings(huggingface=str(tmp_path), classes=("cat", "dog")))
