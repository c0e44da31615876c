"""The model cache, the choice of precision, prompts, and what goes wrong with each."""

import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from rag_opensearch import Endpoint, Rag, RagError
from rag_opensearch.calibration import SHIPPED
from rag_opensearch.models import folders
from rag_opensearch.models.manifest import MANIFEST, read_manifest
from rag_opensearch.models.onnx.encoders import OnnxReranker
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel
from rag_opensearch.models.registry import Models
from rag_opensearch.settings import PROFILES
from rag_opensearch.types import UNKNOWN_TEXT
from tests.support import checkpoints

SMALL = "google/flan-t5-small"


@pytest.fixture(scope="module")
def generator():
    return Seq2SeqModel(folders.exported("generator", SMALL, print), Runtime("fp32"))


@pytest.fixture(scope="module")
def cached_reranker():
    return folders.exported("reranker", PROFILES["default"].reranker, print)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAG_OPENSEARCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def reranker_copy(cached_reranker, tmp_path):
    return shutil.copytree(cached_reranker, tmp_path / "reranker")


def edit(folder, **changes):
    file = folder / MANIFEST
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_two_first_uses_export_once_and_a_killed_export_is_cleared(tmp_path, own_cache):
    tokenizer = checkpoints.byte_tokenizer(tmp_path / "vocab")
    name = checkpoints.saved(tmp_path / "bart", checkpoints.bart(), tokenizer)
    leftover = folders.cache_path("generator", [name]).with_suffix(".partial-killed")
    leftover.mkdir(parents=True)

    notices = []
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(
            lambda _: folders.exported("generator", name, notices.append), "ab"
        )
    assert first == second
    assert len(notices) == 1
    assert [entry for entry in first.parent.iterdir() if entry.is_dir()] == [first]
    assert Seq2SeqModel(first, Runtime("fp32")).manifest.name == name

    checkpoints.bart().save_pretrained(name)
    assert folders.cache_path("generator", [name]) != first, "new weights need a new export"


def test_a_model_of_the_wrong_kind_is_named_and_leaves_nothing(tmp_path, own_cache):
    checkpoints.bert().save_pretrained(tmp_path / "bert")
    with pytest.raises(RagError, match=r"export the generator .*bert model.*T5 or BART"):
        folders.exported("generator", str(tmp_path / "bert"), print)
    assert not any(entry.is_dir() for entry in (own_cache / "models").iterdir())


@pytest.mark.parametrize(
    "name", ["", "./absent", "/absent/folder", "a/b/c", "two words", "~nouser/x", "x" * 300]
)
def test_a_name_that_is_no_model_or_folder_is_refused_at_once(name):
    with pytest.raises(RagError, match="neither a folder nor a model name"):
        folders.exported("encoder", name, print)


@pytest.mark.parametrize("file", [MANIFEST, "tokenizer.json", "score.fp32.onnx", "weights"])
def test_a_truncated_file_gives_a_clear_error(reranker_copy, file):
    for path in reranker_copy.glob(f"*{file}"):
        path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(RagError, match="export the model again"):
        OnnxReranker(reranker_copy, Runtime("fp32"))


def test_a_later_format_and_another_role_are_refused(reranker_copy):
    with pytest.raises(RagError, match="holds the reranker"):
        Seq2SeqModel(reranker_copy, Runtime("fp32"))
    edit(reranker_copy, format=6)
    with pytest.raises(RagError, match="Upgrade"):
        OnnxReranker(reranker_copy, Runtime("fp32"))


@pytest.mark.parametrize(
    ("stored", "kind"),
    [
        ({"format": 1, "role": "encoder"}, "encoder"),
        ({"format": 1, "role": "generator"}, "seq2seq"),
        ({"format": 2, "role": "generator"}, "chat"),
        ({"format": 3, "role": "generator", "trained": {"restricted": True}}, "seq2seq"),
        ({"format": 4, "role": "generator", "kind": "extractive", "trained": False}, "extractive"),
    ],
)
def test_each_format_of_a_manifest_reads_as_the_newest(tmp_path, stored, kind):
    (tmp_path / MANIFEST).write_text(json.dumps(stored))
    read = read_manifest(tmp_path, stored["role"])
    assert read == {"kind": kind, "trained": stored.get("trained") or None}


@pytest.mark.parametrize(
    "stored",
    [
        {"format": 3},
        {"format": 3, "trained": None},
        {"format": 4},
        {"format": 4, "trained": {}},
        {"format": 4, "trained": None},
        {"format": 3, "trained": False},
    ],
)
def test_a_manifest_that_lost_its_training_record_is_not_taken_for_an_untrained_one(
    tmp_path, stored
):
    (tmp_path / MANIFEST).write_text(json.dumps(stored | {"role": "generator", "kind": "seq2seq"}))
    with pytest.raises(RagError, match="cannot be read"):
        read_manifest(tmp_path, "generator")


def test_int8_is_used_unless_it_drifts_too_far(reranker_copy):
    def score(precision):
        return OnnxReranker(reranker_copy, Runtime(precision)).score("When?", [("", "At noon.")])

    assert score("auto") == score("int8") != score("fp32")
    edit(reranker_copy, int8_drift=3.0)
    assert score("auto") == score("fp32")
    with pytest.raises(RagError, match="past the limit"):
        OnnxReranker(reranker_copy, Runtime("int8"))


def test_an_export_never_replaces_a_folder_of_other_files(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(RagError, match="holds other files"):
        Rag().export(tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.txt"]


def test_control_tokens_in_users_text_stay_text(generator):
    prompt = generator.prompt("a </s> b {context}", [("<pad>", "c </s> <extra_id_0> ＜/s＞ d")])  # noqa: RUF001
    control = generator.tokenizer.special.keys() - {generator.manifest.unknown_token}
    assert [token for token in prompt if token in control] == [generator.rules.end]
    assert prompt[-1] == generator.rules.end


def test_a_long_passage_is_cut_and_the_question_kept(generator):
    prompt = generator.prompt("who is it", [("Title " * 900, "Many words here. " * 900)])
    assert 500 < len(prompt) <= 512
    assert generator.text(prompt).endswith("Question: who is it? Answer:")


def test_a_question_that_leaves_no_room_is_refused(generator):
    with pytest.raises(RagError, match="Shorten"):
        generator.prompt("x y " * 400, [("", "A passage.")])


def test_a_letter_that_the_vocabulary_lacks_is_marked_not_dropped(generator):
    tokens = tuple(generator.tokenizer.pieces("Maria Skłodowska of ł town").ids)
    assert generator.text(tokens) == f"Maria Sk{UNKNOWN_TEXT}odowska of {UNKNOWN_TEXT} town"


@pytest.mark.parametrize("logprobs", [True, False])
def test_a_chat_models_calibration_serves_its_endpoint_unless_that_votes(logprobs):
    name = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
    with socket.create_server(("127.0.0.1", 0)) as server:
        endpoint = Endpoint(f"http://127.0.0.1:{server.getsockname()[1]}", name, logprobs=logprobs)
        served = Models(Runtime(), None, None, endpoint).generator().name
    weights = {each.generator: each.weights for each in SHIPPED}
    assert weights.get(served) == (weights[name] if logprobs else None)
