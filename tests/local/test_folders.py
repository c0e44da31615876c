"""Where the node's folders are made, and with which permissions."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from rag_opensearch import local
from rag_opensearch.errors import LocalNodeError
from rag_opensearch.local import LocalNode, folders
from rag_opensearch.local.folders import make_folder
from tests.support.local_node import reachable_folder


def test_a_folder_that_several_make_at_once_is_never_seen_with_the_umasks_mode():
    umask = os.umask(0o077)
    try:
        with reachable_folder() as parent, ThreadPoolExecutor(4) as pool:
            folders = [parent / str(n) / "a" / "b" / "node" for n in range(50)]
            list(pool.map(make_folder, [each for each in folders for _ in range(4)]))
            modes = {each.stat().st_mode & 0o777 for each in folders}
    finally:
        os.umask(umask)
    assert modes == {0o755 if os.geteuid() == 0 else 0o700}


@pytest.mark.parametrize("mode", [0o700, 0o777], ids=["private", "writable-by-all"])
def test_root_leaves_an_unfit_cache_alone_and_keeps_caches_apart(folder, monkeypatch, mode):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    folder.chmod(mode)
    places = set()
    for name in ("one", "two"):
        monkeypatch.setenv("RAG_OPENSEARCH_CACHE", str(folder / name))
        places.add(local.status().folder)
    assert [place.parent for place in places] == [folders.SYSTEM_CACHE / "rag-opensearch"] * 2
    with pytest.raises(LocalNodeError, match="only root may change"):
        LocalNode(folder / "node").start()
    assert folder.stat().st_mode & 0o777 == mode
    assert not list(folder.iterdir())
