"""The GPU's path without a GPU: on ONNX Runtime's real CUDA provider, and then for its numbers."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from rag_opensearch.errors import ModelError
from rag_opensearch.models import folders
from rag_opensearch.models.build import probes
from rag_opensearch.models.export.generator import export_generator
from rag_opensearch.models.manifest import graph_path, read_manifest
from rag_opensearch.models.onnx import fp16, runtime, tensors
from rag_opensearch.models.onnx.runtime import MAX_DRIFT, Runtime
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel
from rag_opensearch.models.onnx.session import Session
from rag_opensearch.models.protocols import Prompt
from rag_opensearch.settings import PROFILES
from tests.support import chat_checkpoints, checkpoints, cuda

NAMES = {
    "encoder": PROFILES["default"].encoder,
    "reranker": PROFILES["default"].reranker,
    "reranker, multilingual": PROFILES["multilingual"].reranker,
    "checker": PROFILES["default"].checker,
    "generator, T5": PROFILES["fast"].generator,
    "generator, extractive": "distilbert/distilbert-base-cased-distilled-squad",
}
REINSTALL = f"--force-reinstall --no-deps onnxruntime-gpu=={cuda.VERSION}"
on_linux = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("cc"), reason="The stand-in needs Linux and cc."
)


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    cuda.write_libraries(folder := tmp_path_factory.mktemp("cuda"))
    return folder


@pytest.fixture(scope="module", params=[*NAMES, "generator, BART", "generator, chat"])
def model(request, tmp_path_factory):
    """Its folder and its manifest."""
    role, work = request.param.partition(",")[0], tmp_path_factory.mktemp("tiny")
    if request.param in NAMES:
        folder = named(request.param)
    elif request.param.endswith("BART"):
        folder = tiny(work, checkpoints.bart(), checkpoints.byte_tokenizer(work))
    else:  # Qwen3 has every operator that the other kinds have.
        weights = chat_checkpoints.model("qwen3", head_dim=16).to(torch.bfloat16)
        folder = tiny(work, weights, chat_checkpoints.byte_tokenizer())
    return folder, probes.manifest_of(folder, read_manifest(folder, role)["kind"])


def named(key):
    return folders.exported(key.partition(",")[0], NAMES[key], print)


def tiny(folder, weights, tokenizer):
    name = checkpoints.saved(folder / "torch", weights, tokenizer)
    return checkpoints.exported(export_generator, folder / "onnx", name)


def python(environment, *words):
    return subprocess.run([sys.executable, *words], env=environment, capture_output=True, text=True)


def off_the_device(libraries, folder, *precisions):
    """The operators that CUDA has no kernel for, and the bytes that came back besides results."""
    child = python(cuda.environment(libraries), "-m", "tests.support.on_cuda", folder, *precisions)
    assert child.returncode == 0, child.stderr[-2000:]
    lacking = re.findall(r"kernel not found in registries for Op type: (\w+)", child.stderr)
    return set(lacking), int(child.stdout)


@on_linux
def test_every_operator_runs_on_cuda_and_only_results_come_back(libraries, model):
    assert off_the_device(libraries, model[0], "fp16", "fp32") == (set(), 0)


@on_linux
def test_an_operator_that_falls_back_is_noticed(libraries, tmp_path):
    folder = shutil.copytree(named("reranker"), tmp_path / "m")
    edited = onnx.load(path := graph_path(folder, "score", "fp32"), load_external_data=False)
    next(node for node in edited.graph.node if node.op_type == "Tanh").op_type = "Hardmax"
    onnx.save(edited, path)
    lacking, copied = off_the_device(libraries, folder, "fp32")
    assert (lacking, copied > 0) == ({"Hardmax"}, True)


def test_the_gpus_way_gives_the_processors_results_and_fp16_stays_near(model, monkeypatch):
    monkeypatch.setattr(probes, "QUESTIONS", probes.QUESTIONS[:2])
    with cuda.with_long_replies():
        expected = probes.outputs(*model, Runtime("fp32"))
        monkeypatch.setattr(Runtime, "batch", 3)
        monkeypatch.setattr(tensors, "_by_numpy", tensors._by_graph)
        full, half = (probes.outputs(*model, probes.Unchecked(each)) for each in ("fp32", "fp16"))
    np.testing.assert_allclose(full, expected, 1e-4, 1e-3)
    reordered, rounded = (probes.drift(model[1], each, expected) for each in (full, half))
    # Above the first, or nothing was really rounded.
    assert 20 * reordered < rounded < MAX_DRIFT[model[1].role] / 10


def test_many_questions_share_each_pass_and_a_fused_prompt_keeps_its_result(monkeypatch):
    def first_tokens():
        generator = Seq2SeqModel(named("generator, T5"), Runtime("fp32"))
        asked = [Prompt(question, [each]) for question in probes.QUESTIONS[:6] for each in shown]
        asked.insert(3, Prompt(probes.QUESTIONS[0], shown, method="fusion"))
        contexts = generator.encode([generator.prepare(each) for each in asked])
        return generator.predict([(context, ()) for context in contexts])

    shown, passes, run = probes.PASSAGES[:3], [], Session._run
    expected = first_tokens()
    monkeypatch.setattr(Runtime, "batch", runtime._CUDA_BATCH)
    monkeypatch.setattr(Session, "_run", lambda *given: passes.append(given[0]) or run(*given))
    np.testing.assert_allclose(first_tokens(), expected, 1e-4, 1e-3)
    assert [each.path.name.partition(".")[0] for each in passes] == ["encoder", "memory", "decoder"]


def test_flan_t5_overflows_without_headroom_and_then_does_not_answer(monkeypatch):
    folder = named("generator, T5")
    monkeypatch.setattr(fp16, "_HEADROOM", 1)
    with pytest.raises(ModelError, match=r"overflowed fp16.*precision fp32"):
        probes.outputs(folder, probes.manifest_of(folder, "seq2seq"), probes.Unchecked("fp16"))


def test_a_model_that_overflows_is_measured_once_and_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_CACHE", str(tmp_path / "cache"))
    huge = checkpoints.t5()
    huge.encoder.block[0].layer[0].SelfAttention.o.weight.data *= 1e7
    folder, said = tiny(tmp_path, huge, checkpoints.byte_tokenizer(tmp_path)), []
    manifest = probes.manifest_of(folder, "seq2seq")
    for _ in range(2):
        with pytest.raises(ModelError, match=r"fp16 on the device cpu .* by inf.*auto or fp32"):
            Runtime("fp16", notify=said.append).precision_of(folder, manifest)
    assert len(said) == 1


@pytest.mark.parametrize(("in_fp16", "expected"), [(0.4, "fp16"), (0.6, "fp32"), (np.nan, "fp32")])
def test_auto_on_cuda_takes_fp16_only_within_the_limit(in_fp16, expected, tmp_path, monkeypatch):
    folder = named("reranker")
    monkeypatch.setenv("RAG_OPENSEARCH_CACHE", str(tmp_path))
    drifts = {"fp16": in_fp16, "fp32": 0.0}
    monkeypatch.setattr(runtime, "start_cuda", lambda: None)
    monkeypatch.setattr(runtime, "run_in_child", lambda *_, precision, **__: drifts[precision])
    chosen = Runtime(device="cuda").precision_of(folder, probes.manifest_of(folder, "reranker"))
    assert chosen == expected


def refusal(environment, tmp_path, *flags, device="cuda"):
    words = ["export", "--out", tmp_path / "out", "--device", device]
    child = python(environment, *flags, "-m", "rag_opensearch", *words)
    assert (child.returncode, child.stdout) == (1, "")
    assert "Traceback" not in child.stderr
    return child.stderr


@on_linux
@pytest.mark.parametrize(
    ("state", "remedy"),
    [
        ({}, "fp32 on the device cuda moves .* Use the device cpu"),
        ({"GPU_IS_FULL": "1"}, "cuda has too little memory .* smaller model"),
    ],
    ids=["wrong results", "no memory"],
)
def test_a_gpu_that_cannot_run_a_model_is_refused(libraries, tmp_path, state, remedy):
    folder = named("encoder")
    environment = cuda.environment(libraries) | state | {"RAG_OPENSEARCH_CACHE": str(tmp_path)}
    load = f"Rag(encoder={str(folder)!r}, device='cuda').handle.models.encoder()"
    said = python(environment, "-c", f"from rag_opensearch import Rag; {load}").stderr
    assert re.search(remedy, said)


@on_linux
@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="This machine has CUDA.")
@pytest.mark.parametrize(
    ("removed", "remedy"),
    [
        ("libcuda.so.1", "no NVIDIA driver. Install version 580"),
        ("libcublas.*", rf"libraries did not load.*nvidia-smi.*\[cuda\]' && .*{REINSTALL}"),
        ("libcudnn.*", rf"cuDNN is unavailable.*nvidia-smi.*\[cuda\]' && .*{REINSTALL}"),
    ],
    ids=["driver", "cuBLAS", "cuDNN"],
)
def test_a_missing_library_is_named_with_its_remedy(libraries, tmp_path, removed, remedy):
    left = shutil.copytree(libraries, tmp_path / "left", ignore=shutil.ignore_patterns(removed))
    assert re.search(remedy, refusal(cuda.environment(left), tmp_path), re.DOTALL)


@on_linux
@pytest.mark.parametrize(
    ("records", "files", "remedy"),
    [
        ("cpu", "cpu", r"needs the `cuda` extra.*\[cuda\]' && .*--no-deps onnxruntime-gpu"),
        ("cpu gpu", "cpu", f"has overwritten.*{REINSTALL}"),
        ("gpu", "leftovers", f"files are missing.*{REINSTALL}"),
        ("cpu", "none", "files are missing.*--force-reinstall --no-deps onnxruntime=="),
    ],
    ids=["plain", "both", "onnxruntime removed", "onnxruntime-gpu removed"],
)
def test_each_state_that_pip_leaves_has_its_remedy(tmp_path, records, files, remedy):
    """The environment as it is, but for the two packages' records and their shared folder."""
    ours, site = Path(sysconfig.get_path("purelib")), tmp_path / "site"
    kept = [each for each in ours.iterdir() if not each.name.startswith("onnxruntime")]
    for kind, folder in ("cpu", ours), ("gpu", cuda.gpu_build()):
        kept += folder.glob("onnxruntime*.dist-info") if kind in records else []
    site.mkdir()
    for each in kept + [ours / "onnxruntime"] * (files == "cpu"):
        (site / each.name).symlink_to(each)
    if files == "leftovers":
        (site / "onnxruntime" / "capi").mkdir(parents=True)
    environment = os.environ | {"PYTHONPATH": f"{Path(__file__).parents[2]}:{site}"}
    device = "cuda" if files == "cpu" else "cpu"
    assert re.search(remedy, refusal(environment, tmp_path, "-S", device=device))
