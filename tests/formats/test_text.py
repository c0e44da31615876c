import pytest

from rag_opensearch import Acl, read_documents


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_settles_a_text_files_encoding(tmp_path, encoding):
    (tmp_path / "a.txt").write_text("Café.", encoding)
    (document,) = read_documents([tmp_path], Acl(public=True), encoding="cp1252")
    assert document.text == "Café."
