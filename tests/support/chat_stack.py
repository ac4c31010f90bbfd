"""Installs llama.cpp, a small model and Open WebUI into the cache, for `tox -e chat-stack`."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZipFile

import gguf
import numpy as np
import rattler
from huggingface_hub import snapshot_download

from .programs import CACHE

FOLDER = CACHE / "chat-stack"
LLAMA_SERVER = FOLDER / "llama/bin/llama-server"
MODEL_FILE = FOLDER / "model.gguf"
OPEN_WEBUI = FOLDER / "open-webui/bin/open-webui"

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
OPEN_WEBUI_RELEASE = "open-webui==0.12.4"
GGUF_SETTINGS = {
    "add_block_count": "num_hidden_layers",
    "add_bos_token_id": "bos_token_id",
    "add_context_length": "max_position_embeddings",
    "add_embedding_length": "hidden_size",
    "add_eos_token_id": "eos_token_id",
    "add_feed_forward_length": "intermediate_size",
    "add_head_count": "num_attention_heads",
    "add_head_count_kv": "num_key_value_heads",
    "add_layer_norm_rms_eps": "rms_norm_eps",
    "add_rope_freq_base": "rope_theta",
}


async def install_llama():
    specs = ["llama.cpp * cpu*"]
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, LLAMA_SERVER.parents[1], show_progress=False)


def install_open_webui():
    """Install its slim variant, which needs no PyTorch. It pins its own `mcp`, so it gets its own venv."""
    subprocess.run([sys.executable, "-m", "venv", OPEN_WEBUI.parents[1]], check=True)
    pip = [OPEN_WEBUI.with_name("pip"), "--quiet"]
    with TemporaryDirectory() as folder:
        subprocess.run([*pip, "download", "--no-deps", "--dest", folder, OPEN_WEBUI_RELEASE], check=True)
        (wheel,) = Path(folder).glob("*.whl")
        with ZipFile(wheel) as archive:
            requirements = archive.extract("requirements-slim.txt", folder)
        subprocess.run([*pip, "install", "--no-compile", "-r", requirements], check=True)
        subprocess.run([*pip, "install", "--no-compile", "--no-deps", wheel], check=True)


def tensors_in(path):
    """Yield each tensor of a safetensors file of bfloat16 values, as float32."""
    data = np.memmap(path, np.uint8, "r")
    start = 8 + int.from_bytes(data[:8].tobytes(), "little")
    for name, entry in json.loads(data[8:start].tobytes()).items():
        if name != "__metadata__":
            first, end = entry["data_offsets"]
            halves = np.asarray(data[start + first : start + end]).view("<u2")
            yield name, (halves.astype("<u4") << 16).view("<f4").reshape(entry["shape"])


def write_tokenizer(writer, tokenizer):
    ids, special = tokenizer["model"]["vocab"], {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if one in special else gguf.TokenType.NORMAL for one in tokens]
    )
    writer.add_token_merges(
        [one if isinstance(one, str) else " ".join(one) for one in tokenizer["model"]["merges"]]
    )
    writer.add_add_bos_token(False)


def convert_model():
    """Write the model in llama.cpp's format, as conda-forge's build has no converter."""
    source = Path(
        snapshot_download(MODEL, allow_patterns=["config.json", "tokenizer.json", "model.safetensors"])
    )
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(unfinished := MODEL_FILE.with_suffix(".part"), "llama")
    for method, key in GGUF_SETTINGS.items():
        getattr(writer, method)(config[key])
    write_tokenizer(writer, json.loads((source / "tokenizer.json").read_text()))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, tensor in tensors_in(source / "model.safetensors"):
        if count := heads.get(name.split(".")[-2]):  # llama.cpp interleaves these rows for rotary embedding
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        kind = gguf.GGMLQuantizationType.Q8_0 if tensor.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(names.get_name(name, (".weight",)), gguf.quantize(tensor, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(MODEL_FILE)


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    if not LLAMA_SERVER.exists():
        asyncio.run(install_llama())
    if not MODEL_FILE.exists():
        convert_model()
    if not OPEN_WEBUI.exists():
        install_open_webui()
