"""Downloads HuggingFaceTB/SmolLM2-135M-Instruct (Apache-2.0) and writes it as GGUF, without torch.

Usage: to_gguf.py OUT
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download

MODEL: str = "HuggingFaceTB/SmolLM2-135M-Instruct"


def fetch_json(name: str) -> dict[str, Any]:
    return json.loads(Path(hf_hub_download(MODEL, name)).read_text())


def tensors() -> Iterator[tuple[str, np.ndarray]]:
    """The weights. They are bfloat16, which numpy lacks: the upper half of a float32."""
    with open(hf_hub_download(MODEL, "model.safetensors"), "rb") as file:
        index = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        halves = np.fromfile(file, "<u2")
    index.pop("__metadata__", None)
    for name, entry in index.items():
        start, end = (offset // 2 for offset in entry["data_offsets"])
        yield name, (halves[start:end].astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def interleave(weights: np.ndarray, head_size: int) -> np.ndarray:
    """llama.cpp rotates neighbouring rows of a head, where transformers pairs its two halves."""
    order = np.arange(len(weights)).reshape(-1, 2, head_size // 2).swapaxes(1, 2)
    return weights[order.ravel()]


def write_tokenizer(out: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    tokenizer = fetch_json("tokenizer.json")
    control = {token["id"] for token in tokenizer["added_tokens"]}
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    ids = range(len(by_id))
    merges = tokenizer["model"]["merges"]
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list([by_id[number] for number in ids])
    out.add_token_types([gguf.TokenType.CONTROL if n in control else gguf.TokenType.NORMAL for n in ids])
    out.add_token_merges([" ".join(pair) if isinstance(pair, list) else pair for pair in merges])
    out.add_add_bos_token(False)
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_chat_template(fetch_json("tokenizer_config.json")["chat_template"])


def main(path: str) -> None:
    config = fetch_json("config.json")
    out = gguf.GGUFWriter(path, "llama")
    for key, add in {
        "num_hidden_layers": out.add_block_count,
        "max_position_embeddings": out.add_context_length,
        "hidden_size": out.add_embedding_length,
        "intermediate_size": out.add_feed_forward_length,
        "num_attention_heads": out.add_head_count,
        "num_key_value_heads": out.add_head_count_kv,
        "rope_theta": out.add_rope_freq_base,
        "rms_norm_eps": out.add_layer_norm_rms_eps,
    }.items():
        add(config[key])
    write_tokenizer(out, config)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in tensors():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weights = interleave(weights, config["hidden_size"] // config["num_attention_heads"])
        out.add_tensor(names.get_name(name, (".weight",)), weights.astype("f2" if weights.ndim > 1 else "f4"))
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main(sys.argv[1])
