"""A real llama.cpp server on a loopback port, with a chat model converted here.

The program comes from conda-forge and the model from the Hub. Both stay in the cache.
"""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import numpy as np
import urllib3
from filelock import FileLock
from huggingface_hub import hf_hub_download
from safetensors import deserialize

from rag_opensearch.settings import cache_folder

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
"""For benchmarks only."""
BUILD = 9222
# In a process of its own, which skips Python's shutdown: rattler's threads can abort that.
INSTALL = """
import asyncio, os, pathlib, sys, rattler
prefix, cache, spec = sys.argv[1:]
gateway, machine = rattler.Gateway(pathlib.Path(cache, "index")), rattler.VirtualPackage.detect()
records = asyncio.run(rattler.solve(["conda-forge"], [spec], gateway, virtual_packages=machine))
packages = pathlib.Path(cache, "packages")
asyncio.run(rattler.install(records, prefix, packages, show_progress=False))
os._exit(0)
"""
PACKAGE = f"llama.cpp =={BUILD}" + (" cpu*" if sys.platform == "linux" else "")


@contextmanager
def llama_server(key=None, model=MODEL, precision="Q8_0", threads=1, program=None, more=()):
    """Yields its base URL. To time it, pass a native build as `program`: conda's has no AVX."""
    folder = cache_folder() / f"llama-{BUILD}"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        packaged, weights = installed(folder), converted(folder, model, precision)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --threads {threads} --ctx-size 4096 --cache-ram 0"
    command = [program or packaged, "--model", weights, "--offline", *options.split(), *more]
    command += ["--api-key", key] if key else []
    with (
        (folder / "server.log").open("wb") as log,
        subprocess.Popen(command, stdout=log, stderr=log) as server,
    ):
        try:
            while not is_healthy(f"http://127.0.0.1:{port}"):
                assert server.poll() is None, f"llama-server ended. See {log.name}."
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_healthy(url):
    with suppress(urllib3.exceptions.HTTPError):
        return urllib3.request("GET", f"{url}/health", retries=False, timeout=5).status == 200
    return False


def installed(folder):
    if not (done := folder / "installed").exists():
        command = [sys.executable, "-c", INSTALL, folder / "prefix", folder / "conda", PACKAGE]
        subprocess.run(command, check=True)
        done.touch()
    return folder / "prefix" / "bin" / "llama-server"


def converted(folder, model, precision):
    if not (path := folder / f"{model.rpartition('/')[2]}-{precision}.gguf").exists():
        config = read_json(model, "config.json")
        writer = gguf.GGUFWriter(partial := folder / "partial.gguf", "llama")
        add_shape(writer, config)
        add_vocabulary(writer, model, config)
        add_weights(writer, model, config)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        program = folder / "prefix" / "bin" / "llama-quantize"
        quantised = folder / "quantised.gguf"
        command = [program, partial, quantised, precision, "1"]
        subprocess.run(command, check=True, capture_output=True)
        quantised.rename(path)
        partial.unlink()
    return path


def read_json(model, name):
    return json.loads(Path(hf_hub_download(model, name)).read_bytes())


def add_shape(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def add_vocabulary(writer, model, config):
    tokenizer = read_json(model, "tokenizer.json")
    tokens = sorted(vocabulary := tokenizer["model"]["vocab"], key=vocabulary.get)
    control = {each["content"] for each in tokenizer["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if each in control else gguf.TokenType.NORMAL for each in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(read_json(model, "tokenizer_config.json")["chat_template"])


def add_weights(writer, model, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in deserialize(Path(hf_hub_download(model, "model.safetensors")).read_bytes()):
        assert tensor["dtype"] == "BF16"
        values = np.frombuffer(tensor["data"], np.uint16).reshape(tensor["shape"])
        kind = gguf.GGMLQuantizationType.BF16
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # transformers rotates a head's two halves; llama.cpp rotates neighbouring rows.
            rows = np.arange(len(values)).reshape(-1, 2, half_head).transpose(0, 2, 1)
            values = values[rows.ravel()]
        if values.ndim == 1:  # The norms must be fp32, of which bf16 is the upper half.
            values, kind = (values.astype(np.uint32) << 16).view(np.float32), None
        writer.add_tensor(names.get_name(name, [".weight"]), values, raw_dtype=kind)
