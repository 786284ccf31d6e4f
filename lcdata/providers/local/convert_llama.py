"""Converts a Llama-architecture model, such as SmolLM2, from safetensors to an 8-bit GGUF file."""

from pathlib import Path
from typing import Any

import gguf

from lcdata.errors import StepError
from lcdata.providers.local.weights import Weights, read_json, token_names

# llama.cpp knows a tokenizer's way of splitting text by name.
PRE_TOKENIZERS: dict[tuple[str, ...], str] = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2"}
ADVICE = "Name a GGUF build of it instead"


def check(folder: Path) -> None:
    config = read_json(folder, "config.json")
    if (kind := config.get("model_type")) != "llama":
        raise StepError(f'its architecture is "{kind}", and lcdata converts only "llama". {ADVICE}')
    if _rope(config).get("rope_type", "default") != "default" or config.get("rope_scaling"):
        raise StepError(f"lcdata cannot convert its RoPE scaling. {ADVICE}")
    if not _pre_tokenizer_name(read_json(folder, "tokenizer.json")):
        raise StepError(f"lcdata cannot convert its tokenizer. {ADVICE}")


def _rope(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("rope_parameters") or config


def _pre_tokenizer_name(tokenizer: dict[str, Any]) -> str | None:
    splitter = tokenizer.get("pre_tokenizer") or {}
    return PRE_TOKENIZERS.get(tuple(step.get("type") for step in splitter.get("pretokenizers", [splitter])))


def convert(folder: Path, target: Path) -> None:
    config = read_json(folder, "config.json")
    heads = config["num_attention_heads"]
    key_heads = config.get("num_key_value_heads", heads)
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(key_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(_rope(config).get("rope_theta", 10000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    _add_tokenizer(writer, folder, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    weights = Weights(folder)
    for name in weights.locations:
        new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
        if new_name is None or name.endswith("inv_freq"):
            continue
        tensor = weights[name]
        if ".q_proj." in name or ".k_proj." in name:
            # Transformers rotates a head's two halves against each other; llama.cpp rotates neighbours.
            halves = tensor.reshape(-1, 2, head_size // 2, *tensor.shape[1:])
            tensor = halves.swapaxes(1, 2).reshape(tensor.shape)
        if tensor.ndim == 2 and tensor.shape[1] % 32 == 0:
            q8 = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(new_name, gguf.quantize(tensor, q8), raw_dtype=q8)
        else:
            writer.add_tensor(new_name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = read_json(folder, "tokenizer.json")
    settings = read_json(folder, "tokenizer_config.json")
    names = token_names(tokenizer)
    added = {
        token["id"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in tokenizer["added_tokens"]
    }
    numbers = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer_name(tokenizer) or "")
    writer.add_token_list([names.get(number, f"[PAD{number}]") for number in numbers])
    writer.add_token_types(
        [added.get(n, gguf.TokenType.NORMAL if n in names else gguf.TokenType.UNUSED) for n in numbers]
    )
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    end = config["eos_token_id"]
    writer.add_eos_token_id(end[-1] if isinstance(end, list) else end)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_add_bos_token(settings.get("add_bos_token", False))
    template = folder / "chat_template.jinja"
    if text := template.read_text("utf-8") if template.exists() else settings.get("chat_template"):
        writer.add_chat_template(text)
