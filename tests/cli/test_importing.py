"""`import`, with vectors that the real encoder made."""

import numpy as np
import pytest

from rag_opensearch.models.folders import exported
from rag_opensearch.models.onnx.encoders import Encoder
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.settings import PROFILES

TEXTS = [
    "Parental leave lasts 26 weeks.",
    "Parental leave is paid in full.",
    "The canteen serves lunch from noon until two.",
    "The car park has 40 spaces. " * 60,
    "Salaries are reviewed each April.",
    "The annual retreat is held in Bergen.",
]


@pytest.fixture(scope="module")
def vectors():
    encoder = Encoder(exported("encoder", PROFILES["default"].encoder, print), Runtime())
    return encoder.encode_passages([("Handbook", text) for text in TEXTS])


@pytest.fixture
def files(tmp_path, vectors):
    rows = [f"{n}\t{text}\tHandbook" for n, text in enumerate(TEXTS)]
    (tmp_path / "p.tsv").write_text("\n".join(["id\ttext\ttitle", *rows]))
    np.save(tmp_path / "v.npy", vectors)
    return tmp_path / "p.tsv", tmp_path / "v.npy"


def test_a_sliced_import_is_finished_by_another_and_found_only_by_its_readers(cli, files):
    words = ["import", *files, "--allow", "group:staff", "--shards", 2]
    first, second = cli.json(*words, "--slice", "1/2"), cli.json(*words)
    assert 0 < first["written"] == second["unchanged"] < len(TEXTS)
    # The long row stays one passage.
    assert first["passages"] + second["passages"] == len(TEXTS)
    search = ["search", "When can I eat?", "--retrieval", "dense", "--user", "u"]
    assert cli.json(*search, "--group", "staff")[0]["text"] == TEXTS[2]
    assert cli.json(*search) == []


def test_swapped_rows_leave_no_index_unless_the_check_is_skipped(cli, files, vectors):
    np.save(files[1], vectors[[1, 0, 2, 3, 4, 5]])
    assert "2 of 6 sampled vectors" in cli("import", *files, "--public", status=1).stderr
    assert "There is no index" in cli("status", "--unrestricted", status=1).stderr
    assert cli.json("import", *files, "--public", "--no-verify", "--limit", 2)["written"] == 2
