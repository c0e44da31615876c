"""How passes share the cores, and that neither this nor a guess changes an answer."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from rag_opensearch.models import folders
from rag_opensearch.models.batching import run, together
from rag_opensearch.models.build import probes
from rag_opensearch.models.build.graph import REAL, Graph
from rag_opensearch.models.manifest import CheckerManifest, Seq2SeqManifest
from rag_opensearch.models.onnx import decoder
from rag_opensearch.models.onnx.decoder import copied_on
from rag_opensearch.models.onnx.runtime import Runtime
from rag_opensearch.models.onnx.seq2seq import Block, Seq2SeqModel
from rag_opensearch.models.onnx.session import Cores, Session
from rag_opensearch.models.search import TokenConditional
from rag_opensearch.settings import PROFILES

DEFAULTS = PROFILES["default"]


@pytest.mark.parametrize("kind", [Seq2SeqManifest, CheckerManifest])
def test_a_pass_gives_the_same_bits_on_any_number_of_cores(kind):
    folder = folders.exported(kind.role, getattr(DEFAULTS, kind.role), print)
    one, three = (probes.outputs(folder, kind.read(folder), Runtime(threads=n)) for n in (1, 3))
    np.testing.assert_array_equal(one, three)


def test_only_a_pass_with_no_company_may_spread_and_no_more_run_than_cores():
    cores, both, running, most = Cores(2), threading.Barrier(2, timeout=30), [], []

    def work(number):
        with cores.turn() as alone:
            running.append(number)
            if not alone:
                both.wait()
            most.append(len(running))
            running.remove(number)
            return alone

    assert cores.map(work, range(5), spreads=True) == [True, False, False, False, False]
    assert cores.map(work, range(4), spreads=True) == [False] * 4
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda n: cores.map(work, [n, -n], spreads=False), [1, 2, 3]))
    assert max(most) == 2


@pytest.mark.parametrize("change", [None, "replaced", "deleted"])
def test_a_graph_follows_the_load_and_stays_the_one_that_answers(tmp_path, monkeypatch, change):
    def write(folder, factor):
        graph = Graph()
        x = graph.input("x", REAL, 1)
        graph.op("Mul", x, graph.constant(factor), out=graph.output("y", 1))
        folder.mkdir()
        graph.save(folder / "g.onnx")

    # One pass on the wrong number of cores then outweighs any time to load.
    monkeypatch.setattr("rag_opensearch.models.onnx.session._LOSS", 1e9)
    threads, options = [], Session._options
    monkeypatch.setattr(Session, "_options", lambda *it: threads.append(it[1]) or options(*it))
    write(tmp_path / "model", 2.0)
    write(tmp_path / "new", 3.0)
    cores, feeds = Cores(2), {"x": np.ones(1, np.float32)}
    session = Session(tmp_path / "model" / "g.onnx", "cpu", cores, "if alone")
    if change:
        shutil.rmtree(tmp_path / "model")
    if change == "replaced":
        (tmp_path / "new").rename(tmp_path / "model")
    with cores.turn():
        assert [session.run(feeds) for _ in range(3)] == [2] * 3
    assert [session.run(feeds) for _ in range(3)] == [2] * 3
    assert threads == ([2] if change else [2, 1, 2])


def test_a_guess_goes_on_from_the_longest_match():
    prompt = (5, 1, 6, 7, 2, 1, 8, 9, -1, 4)
    assert copied_on(prompt, (1,), 2) == (6, 7)
    assert copied_on(prompt, (3, 2, 1), 5) == (8, 9)
    assert copied_on(prompt, (3,), 5) == copied_on(prompt, (), 5) == ()


def test_guessing_gives_the_greedy_answers_in_fewer_passes(monkeypatch):
    model = Seq2SeqModel(folders.exported("generator", DEFAULTS.generator, print), Runtime("fp32"))
    prompts, _ = probes.exchanges(model.folder, model.manifest)
    passes, predict = [], Block.predict
    monkeypatch.setattr(Block, "predict", lambda *given: passes.append(1) or predict(*given))

    def decoded(group):
        passes.clear()
        searches = [TokenConditional(model, prompt, model.rules) for prompt in group]
        answers = [best for (best,) in run(together([each.propose() for each in searches]))]
        run(together([each.score([y]) for each, y in zip(searches, answers, strict=True)]))
        scores = [each.log_probs(y).sum() for each, y in zip(searches, answers, strict=True)]
        return answers, scores, len(passes)

    groups = prompts[5:6], prompts[:4]
    guessing = [*map(decoded, groups)]
    monkeypatch.setattr(decoder, "_GUESSED_TOKENS", 0)
    for (answers, scores, count), plain in zip(guessing, map(decoded, groups), strict=True):
        assert answers == plain[0]
        assert scores == pytest.approx(plain[1], abs=1e-4)
        assert count < plain[2]
