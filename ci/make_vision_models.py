#!/usr/bin/env python3
"""Makes a tiny random model for each kind of projector, and records transformers' answer to a chat with images.

    ci/make_vision_models.py FOLDER [NAME...]
    BRISQ_TEST_VISION=FOLDER cargo test -p brisq images_match_transformers -- --ignored

It needs torch, torchvision, Pillow and transformers 5. `smolvlm` is the real model, which is downloaded.
"""

import argparse
import json
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from PIL import Image

Json = dict[str, Any]

TOKENIZER = Path(__file__).resolve().parent.parent / "testdata" / "models" / "llama"
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
STEPS = 6
LIKELIEST = 20
IMAGES = {"wide.png": (150, 83), "tall.png": (41, 97), "small.png": (13, 11)}
# A part is text, or an image's name.
CHAT = [
    ("user", ["wide.png", "What is this?"]),
    ("assistant", ["A picture."]),
    ("user", ["And ", "tall.png", "small.png", " these?"]),
]

TEXT: Json = {
    "vocab_size": 384,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "pad_token_id": 3,
}
# Heads of 24 and rows of 588 and 80 fill no whole number of a kernel's blocks, as in the real encoders.
ENCODER: Json = {"hidden_size": 48, "intermediate_size": 80, "patch_size": 14}
SQUARE: Json = {**ENCODER, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 56}
SIDES: Json = {"height": 56, "width": 56}
DOUBLE: Json = {"height": 112, "width": 112}


@dataclass(frozen=True)
class Kind:
    """A model's settings, with its tokens for images by the names that its processor and its config give them."""

    model_type: str
    settings: Json
    # The processor's class, its arguments, and the class and arguments of its image processor.
    processor: tuple[str, Json, str, Json]
    tokens: dict[str, str]
    token_keys: dict[str, str]
    # What the template writes for an image.
    placeholder: str


def llava(encoder: Json, settings: Json, processor: Json, images: tuple[str, Json]) -> Kind:
    return Kind(
        "llava",
        {"text_config": {**TEXT, "model_type": "llama"}, "vision_config": {**SQUARE, **encoder}, **settings},
        ("LlavaProcessor", {"patch_size": 14, **processor}, *images),
        {"image_token": "<image>"},
        {"image_token_index": "<image>"},
        "<image>\n",
    )


CLIP: Json = {"num_additional_image_tokens": 1, "vision_feature_select_strategy": "default"}
CROPPED: Json = {"size": {"shortest_edge": 56}, "crop_size": SIDES}
FULL: Json = {"vision_feature_select_strategy": "full"}
QWEN35_TEXT: Json = {
    "head_dim": 64,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [3, 3, 2]},
}
QWEN35_VISION: Json = {"depth": 3, "num_heads": 2, "out_hidden_size": 64, "num_position_embeddings": 25}
KINDS = {
    "idefics3": Kind(
        "idefics3",
        {"text_config": {**TEXT, "model_type": "llama"}, "vision_config": SQUARE, "scale_factor": 2, "pad_token_id": 3},
        (
            "Idefics3Processor",
            {"image_seq_len": 4},
            "Idefics3ImageProcessorPil",
            {"size": {"longest_edge": 168}, "max_image_size": {"longest_edge": 56}},
        ),
        {"image_token": "<image>", "fake_image_token": "<fake_token_around_image>", "whole": "<global-img>"}
        | {f"tile_{row}_{column}": f"<row_{row}_col_{column}>" for row in (1, 2, 3) for column in (1, 2, 3)},
        {"image_token_id": "<image>"},
        "<image>",
    ),
    "llava": llava({"model_type": "clip_vision_model"}, {}, CLIP, ("CLIPImageProcessorPil", CROPPED)),
    "llava-padded": llava(
        {"model_type": "clip_vision_model"}, {}, CLIP, ("LlavaImageProcessorPil", {**CROPPED, "do_pad": True})
    ),
    "llava-siglip": llava(
        {"model_type": "siglip_vision_model"},
        {**FULL, "vision_feature_layer": -1},
        FULL,
        ("SiglipImageProcessorPil", {"size": SIDES}),
    ),
    "gemma3": Kind(
        "gemma3",
        {
            "text_config": {**TEXT, "head_dim": 16, "sliding_window": 12, "sliding_window_pattern": 2},
            "vision_config": {**SQUARE, "image_size": 112},
            "mm_tokens_per_image": 16,
        },
        ("Gemma3Processor", {"image_seq_length": 16}, "Gemma3ImageProcessorPil", {"size": DOUBLE}),
        {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>", "image_token": "<image_soft_token>"},
        {"image_token_index": "<image_soft_token>"},
        "<start_of_image>",
    ),
    "qwen35": Kind(
        "qwen3_5",
        {
            "text_config": TEXT | QWEN35_TEXT,
            "vision_config": ENCODER | QWEN35_VISION,
        },
        (
            "Qwen3VLProcessor",
            {},
            "Qwen2VLImageProcessorPil",
            {"size": {"shortest_edge": 3 * 28 * 28, "longest_edge": 12 * 28 * 28}},
        ),
        {"image_token": "<|image_pad|>"} | {f"vision_{end}_token": f"<|vision_{end}|>" for end in ("start", "end")},
        {"image_token_id": "<|image_pad|>", "vision_start_token_id": "<|vision_start|>"},
        "<|vision_start|><|image_pad|><|vision_end|>",
    ),
}


def template(placeholder: str) -> str:
    """Like the published ones, it shows nothing of content that is plain text."""
    return (
        "{% for message in messages %}<|im_start|>{{ message.role + '\\n' }}{% for part in message.content %}"
        f"{{% if part.type == 'image' %}}{{{{ {placeholder!r} }}}}"
        "{% elif part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %}<|im_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|im_start|>assistant{% endif %}"
    )


def make_model(folder: Path, kind: Kind) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER, extra_special_tokens=kind.tokens)
    tokenizer.chat_template = template(kind.placeholder)
    name, arguments, image_name, image_arguments = kind.processor
    parts = {"tokenizer": tokenizer, "image_processor": getattr(transformers, image_name)(**image_arguments)}
    if kind.model_type == "qwen3_5":
        parts["video_processor"] = transformers.Qwen3VLVideoProcessor()
    getattr(transformers, name)(**parts, **arguments, chat_template=tokenizer.chat_template).save_pretrained(folder)

    ids = {key: tokenizer.convert_tokens_to_ids(token) for key, token in kind.token_keys.items()}
    config = transformers.AutoConfig.for_model(kind.model_type, **json.loads(json.dumps(kind.settings)), **ids)
    model = transformers.AutoModelForImageTextToText.from_config(config)
    for tensor in model.parameters():
        if tensor.dim() > 1:
            tensor.normal_(std=0.12)
        else:
            tensor.add_(0.2 * torch.randn_like(tensor))
    model.bfloat16().save_pretrained(folder)


def make_images(folder: Path) -> None:
    torch.manual_seed(0)
    for name, (width, height) in IMAGES.items():
        blobs = Image.fromarray(torch.randint(256, (4, 5, 3), dtype=torch.uint8).numpy()).resize((width, height))
        noise = Image.fromarray(torch.randint(256, (height, width, 3), dtype=torch.uint8).numpy())
        Image.blend(blobs, noise, 0.3).save(folder / name)


def answer(folder: Path, chat: list[tuple[str, list[str]]], options: Json) -> Json:
    """The prompt, and the likeliest tokens at each step of the greedy reply."""

    def part(name: str) -> Json:
        return {"type": "image"} if name in IMAGES else {"type": "text", "text": name}

    processor = transformers.AutoProcessor.from_pretrained(folder)
    processor.image_processor = transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    messages = [{"role": role, "content": [part(name) for name in parts]} for role, parts in chat]
    images = [Image.open(folder.parent / name) for _, parts in chat for name in parts if name in IMAGES]
    text = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    inputs = processor(text=[text], images=[images], return_tensors="pt", **options)
    settings = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    reply = model.generate(**inputs, max_new_tokens=STEPS, **settings)
    steps = [logits[0].log_softmax(-1).topk(LIKELIEST) for logits in reply.logits]
    return {
        "chat": chat,
        "prompt": inputs["input_ids"][0].tolist(),
        "row_token": model.config.image_token_id,
        "steps": [list(zip(step.indices.tolist(), step.values.tolist(), strict=True)) for step in steps],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*KINDS, "smolvlm"])
    arguments = parser.parse_args()
    torch.set_grad_enabled(False)
    arguments.folder.mkdir(exist_ok=True)
    make_images(arguments.folder)
    for name in arguments.names:
        print(name, flush=True)
        folder = arguments.folder / name
        if name == "smolvlm":
            snapshot = huggingface_hub.snapshot_download(SMOLVLM, allow_patterns=["*.json", "model.safetensors"])
            folder.symlink_to(snapshot)
            recorded = answer(folder, CHAT[:1], {"size": {"longest_edge": 1024}}) | {"image_max_tokens": 320}
        else:
            torch.manual_seed(zlib.crc32(name.encode()))
            make_model(folder, KINDS[name])
            recorded = answer(folder, CHAT, {})
        folder.with_suffix(".json").write_text(json.dumps(recorded), encoding="utf-8")


if __name__ == "__main__":
    main()
