"""Converts a Whisper model from safetensors to an 8-bit CTranslate2 folder."""

import shutil
from pathlib import Path
from typing import Any

import numpy as np
from ctranslate2.specs import WhisperSpec

from lcdata.errors import StepError
from lcdata.providers.local.weights import Weights, read_json, token_names


def check(folder: Path) -> None:
    if (kind := read_json(folder, "config.json").get("model_type")) != "whisper":
        raise StepError(f'its architecture is "{kind}". Name a Whisper model, such as "openai/whisper-base"')


def convert(folder: Path, target: Path) -> None:
    config = read_json(folder, "config.json")
    layers, heads = config["decoder_layers"], config["decoder_attention_heads"]
    spec = WhisperSpec(config["encoder_layers"], config["encoder_attention_heads"], layers, heads)
    _fill(spec, Weights(folder))

    names = token_names(read_json(folder, "tokenizer.json"))
    # Older tokenizers leave out the timestamp tokens, which come last, one for every 20 ms.
    spec.register_vocabulary(
        [names.get(n, f"<|{(n - len(names)) * 0.02:.2f}|>") for n in range(config["vocab_size"])]
    )
    generation = read_json(folder, "generation_config.json")
    spec.config.suppress_ids = generation.get("suppress_tokens") or []
    spec.config.suppress_ids_begin = generation.get("begin_suppress_tokens") or []
    spec.config.lang_ids = sorted(generation.get("lang_to_id", {}).values())
    spec.config.alignment_heads = generation.get("alignment_heads") or [
        (layer, head) for layer in range(layers // 2, layers) for head in range(heads)
    ]
    spec.validate()
    spec.optimize(quantization="int8")
    spec.save(str(target))
    for name in ("tokenizer.json", "preprocessor_config.json"):
        shutil.copyfile(folder / name, target / name)


def _fill(spec: Any, weights: Weights) -> None:
    def linear(part: Any, *names: str) -> None:
        """Several names are fused into one matrix. Keys have no bias, so they get zeros."""
        matrices = {name: weights[f"{name}.weight"] for name in names}
        part.weight = np.concatenate(list(matrices.values()))
        part.bias = np.concatenate(
            [
                np.zeros(len(matrix), np.float32) if name.endswith("k_proj") else weights[f"{name}.bias"]
                for name, matrix in matrices.items()
            ]
        )

    def norm(part: Any, name: str) -> None:
        part.gamma, part.beta = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def attention(part: Any, name: str, *groups: str) -> None:
        norm(part.layer_norm, f"{name}_layer_norm")
        for projection, group in zip(part.linear, groups, strict=True):
            linear(projection, *(f"{name}.{member}_proj" for member in group.split()))

    for side, name in ((spec.encoder, "model.encoder"), (spec.decoder, "model.decoder")):
        side.position_encodings.encodings = weights[f"{name}.embed_positions.weight"]
        norm(side.layer_norm, f"{name}.layer_norm")
        for number, layer in enumerate(side.layer):
            prefix = f"{name}.layers.{number}"
            attention(layer.self_attention, f"{prefix}.self_attn", "q k v", "out")
            if side is spec.decoder:
                attention(layer.attention, f"{prefix}.encoder_attn", "q", "k v", "out")
            norm(layer.ffn.layer_norm, f"{prefix}.final_layer_norm")
            linear(layer.ffn.linear_0, f"{prefix}.fc1")
            linear(layer.ffn.linear_1, f"{prefix}.fc2")
    linear(spec.encoder.conv1, "model.encoder.conv1")
    linear(spec.encoder.conv2, "model.encoder.conv2")
    embeddings = "model.decoder.embed_tokens.weight"
    spec.decoder.embeddings.weight = weights[embeddings]
    spec.decoder.projection.weight = weights[
        "proj_out.weight" if "proj_out.weight" in weights.locations else embeddings
    ]
