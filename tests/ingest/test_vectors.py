"""Reading passages with precomputed vectors, and what is refused before anything is stored."""

import csv
import gzip
import json
import pickle
import zlib

import numpy as np
import pytest

from rag_opensearch.acl import Acl
from rag_opensearch.errors import InputError
from rag_opensearch.ingest import vectors as vector_files
from rag_opensearch.ingest.rows import RowIds
from rag_opensearch.ingest.vectors import EncodedFiles
from rag_opensearch.types import EncoderIdentity, Failure

STAFF = Acl(allow=["group:staff"])
HEADER = "id\ttext\ttitle\n"


class Encoder:
    """`spread` is how far apart its vectors are, beside the part that they share."""

    identity = EncoderIdentity("toy", "toy", 32)

    def __init__(self, spread=1.0):
        self.spread = spread

    def encode_passages(self, passages):
        seeds = [zlib.crc32(repr(tuple(each)).encode()) for each in passages]
        noise = np.array([np.random.default_rng(seed).normal(size=32) for seed in seeds])
        return (1 + self.spread * noise).astype(np.float32)


def passages(count):
    return [(f"Title {n}", f'Text "{n}", with\ta tab') for n in range(count)]


def encoded(count, encoder=None):
    return (encoder or Encoder()).encode_passages(passages(count))


def read(*paths, acl=STAFF, encoding="utf-8", limit=None, verify=True, encoder=None):
    files = EncodedFiles.named(paths, acl, encoding, limit)
    return files.checked(encoder or Encoder(), verify, lambda _: None, RowIds())


def outcomes(items):
    return [item.message if isinstance(item, Failure) else item.id for item in items]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tsv(count, name="p.tsv", opener=open, encoding="utf-8"):
    with opener(name, "wt", newline="", encoding=encoding) as file:
        rows = [(n, text, title) for n, (title, text) in enumerate(passages(count))]
        csv.writer(file, delimiter="\t").writerows([("id", "text", "title"), *rows])
    return name


def npy(array, name="v.npy"):
    np.save(name, array)
    return name


@pytest.fixture
def written(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return write


def test_rows_meet_their_vectors_across_files_blocks_and_number_formats(monkeypatch):
    monkeypatch.setattr(vector_files, "BLOCK_ROWS", 7)
    vectors = encoded(50)
    parts = [vectors[:20], vectors[:0], np.asfortranarray(vectors[20:41], ">f8"), vectors[41:]]
    files = [npy(part, f"v{n}.npy") for n, part in enumerate(parts)]
    documents = list(read(tsv(50, "p.TSV.gz", gzip.open, "utf-8-sig"), *files))
    assert [(each.title, each.text) for each in documents] == passages(50)
    assert np.array_equal([each.vector for each in documents], vectors)
    assert (documents[49].id, documents[49].acl) == ("49", STAFF)
    assert documents[49].source == "p.TSV.gz:51"


def test_half_precision_passes_for_the_encoders_own():
    assert outcomes(read(tsv(3), npy(encoded(3).astype(np.float16)))) == ["0", "1", "2"]


def test_a_bad_row_is_reported_and_keeps_its_place(written):
    rows = ["1\ta\t", "", "\t\t", "2\tb", '3\t"c" d\t', "4\te\t", "5\tf\t", '6\t"g\r\nh"\t', ""]
    vectors = Encoder().encode_passages([("", text) for text in [*"abcef", "g\r\nh"]])
    vectors[3], vectors[4, 0] = 0, np.nan
    items = list(read(written("p.tsv", HEADER + "\n".join(rows)), npy(vectors)))
    assert [item.source for item in items] == [f"p.tsv:{n}" for n in (2, 5, 6, 7, 8, 9)]
    causes = ["1", "2 fields", "quote", "zeros", "not finite", "6"]
    assert all(cause in found for cause, found in zip(causes, outcomes(items), strict=True))
    assert (items[5].text, items[5].vector.tolist()) == ("g\r\nh", vectors[5].tolist())


def test_json_rows_bring_their_vector_and_acl_and_the_last_of_an_id_wins(written):
    [vector] = Encoder().encode_passages([("", "a")]).tolist()
    rows = [
        {"id": 1, "vector": vector, "acl": {"public": True}},
        {"id": 1, "Vector": vector, "acl": {"allow": ["group:hr"]}, "year": 2026},
        {"id": 2},
        {"id": 3, "vector": ["1"] * 32},
        {"id": 4, "vector": [1.0]},
        {"id": 5, "vector": [1e39] * 32},
        {"id": 6, "vector": [10**400] * 32},
        {"id": 7, "vector": vector, "groups": ["hr"]},
    ]
    name = written("p.jsonl", "\n".join(json.dumps(row | {"text": "a"}) for row in rows))
    first, *failures = read(name, acl=Acl(public=True, deny=["user:u7"]))
    assert (first.acl, first.metadata) == (Acl(["group:hr"], ["user:u7"]), {"year": 2026})
    assert first.vector.tolist() == vector
    causes = ["no `vector`", "no `vector`", "has 1 numbers", "finite", "finite", "permission"]
    assert all(cause in found for cause, found in zip(causes, outcomes(failures), strict=True))


def test_another_column_is_kept_as_metadata_with_a_notice(written):
    rows = written("p.tsv", " ID \tText\tyear\t\n1\ta\t2026\t\n")
    files, notices = EncodedFiles.named([rows, npy(encoded(1))], STAFF, "utf-8", None), []
    [document] = files.checked(Encoder(), False, notices.append, RowIds())
    assert (document.id, document.metadata) == ("1", {"year": "2026"})
    assert "'year'" in notices[-1]


def test_unequal_counts_are_refused_unless_a_limit_evens_them():
    for rows, vectors in [(10, 8), (8, 10)]:
        files = tsv(rows), npy(encoded(vectors))
        with pytest.raises(InputError, match=rf"{rows} passages and {vectors} vec.*--limit 8\.$"):
            read(*files, verify=False)
        assert outcomes(read(*files, limit=8)) == list("01234567")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda v: v[:, ::-1], r"p.tsv:2\. Name their model"),
        (lambda v: v / np.linalg.norm(v, axis=1, keepdims=True), "length only"),
        (lambda v: np.roll(v, 1, axis=0), "same order"),
        (lambda v: np.vstack([v[:700], v[701:], v[:1]]), r"p.tsv:706\. Those before it agree"),
        (lambda v: np.vstack([v[:-1], v[:1]]), r"p.tsv:1001\. Those before it agree"),
    ],
    ids=["another model", "normalised", "shifted", "one left out", "the last"],
)
def test_vectors_that_the_encoder_would_not_give_are_refused_unless_overridden(spoil, message):
    files = tsv(1000), npy(spoil(encoded(1000)))
    with pytest.raises(InputError, match=message):
        read(*files)
    assert len(list(read(*files, verify=False))) == 1000


def test_two_small_files_in_the_wrong_order_are_noticed():
    first, second, third, rest = np.split(encoded(1000), [33, 36, 39])
    files = [npy(part, f"v{n}.npy") for n, part in enumerate([first, third, second, rest])]
    with pytest.raises(InputError, match=r"^2 of .* p.tsv:35\."):
        read(tsv(1000), *files)


def test_rows_out_of_step_are_noticed_when_all_vectors_are_close():
    encoder = Encoder(spread=0.07)
    vectors = encoded(500, encoder)
    assert len(list(read(tsv(500), npy(vectors), encoder=encoder))) == 500
    with pytest.raises(InputError, match="same order"):
        read("p.tsv", npy(np.roll(vectors, 1, axis=0)), encoder=encoder)


class Trap:
    def __reduce__(self):
        return open, ("unpickled", "w")


def test_a_pickle_is_never_loaded(written, tmp_path):
    pickled = pickle.dumps(Trap())
    for name in (written("a.npy", pickled), written("a.pkl", pickled), npy(np.array([[Trap()]]))):
        with pytest.raises(InputError, match="Pickles are never read"):
            read(tsv(1), name)
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((1, 31), np.float32), "31 numbers, but .* 'toy' have 32"),
        (np.ones(32, np.float32), "a row for each passage"),
        (np.ones((1, 32), np.int8), "Save floats"),
    ],
)
def test_an_array_of_another_kind_is_refused_even_unverified(array, message):
    with pytest.raises(InputError, match=message):
        read(tsv(1), npy(array), verify=False)


def test_a_vector_file_that_was_cut_anywhere_is_refused(tmp_path, written):
    whole = (tmp_path / npy(encoded(1))).read_bytes()
    for length in (0, 7, 9, 40, 128, len(whole) - 1):
        with pytest.raises(InputError, match="cut short"):
            read(tsv(1), written("v.npy", whole[:length]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("p.tsv", "", "no rows"),
        ("p.tsv", f"{HEADER}1\t \tb\n", "text is empty"),
        ("p.tsv", "1\ta\tb\n", "must name the columns"),
        ("p.tsv", "id\ttext\tText\n1\ta\tb\n", "each once"),
        ("p.tsv", "id\ttext\tdeny\n1\ta\tuser:u7\n", "looks like a permission"),
        ("p.tsv", "id\ttext\tacl\n1\ta\tgroup:hr\n", "`acl` must be an object"),
        ("p.tsv", f"{HEADER}1\tcafé\t\n".encode("cp1252"), "--encoding"),
        ("p.tsv", f"{HEADER}1\ta\t\n".encode("utf-16-le"), "--encoding"),
        ("p.tsv.gz", gzip.compress(f"{HEADER}1\ta\t\n".encode())[:-9], "cut short"),
        ("p.jsonl", '{"id": 1, "text": "a", "vector": [1]}', "Keep one"),
        ("p.csv", "id,text\n", "Unsupported file type"),
    ],
)
def test_a_file_with_no_usable_passage_is_refused_with_the_cause(written, name, content, message):
    with pytest.raises(InputError, match=message):
        read(written(name, content), npy(encoded(1)))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le", "utf-16"])
def test_a_tsv_files_encoding_is_found_and_a_guess_is_named(written, encoding):
    text, notices = "Grüße aus Köln", []
    paths = written("p.tsv", f"{HEADER}1\t{text}\t\n".encode(encoding)), npy(encoded(1))
    files = EncodedFiles.named(paths, STAFF, None, None)
    (document,) = files.checked(Encoder(), False, notices.append, RowIds())
    assert document.text == text
    assert (f"guessed to be {encoding}." in notices[-1]) == (encoding != "utf-16")


def test_what_is_missing_from_the_arguments_is_named():
    rows, vectors = tsv(1), npy(encoded(1))
    for paths, acl, message in [
        ([rows, vectors], None, "--public or --allow"),
        ([rows], STAFF, "name .npy files"),
        ([vectors], STAFF, "No passages are named"),
        ([rows, "absent.npy"], STAFF, "absent.npy: There is no such"),
    ]:
        with pytest.raises(InputError, match=message):
            read(*paths, acl=acl)
