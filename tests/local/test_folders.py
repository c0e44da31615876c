import os
from concurrent.futures import ThreadPoolExecutor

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
