"""A run's work folder, and what one run of `train` with real models then serves, and to whom."""

import json
import shutil
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from rag_opensearch import UNRESTRICTED, Acl, Decoding, Document, Rag, RagError, Turn
from rag_opensearch.cli import app
from rag_opensearch.errors import IncompatibleIndexError, RestrictedGeneratorError
from rag_opensearch.evaluation import evaluate
from rag_opensearch.evaluation.calibrating import MIN_ANSWERS, refit, starting_point
from rag_opensearch.models.manifest import MANIFEST
from rag_opensearch.store import Cluster
from rag_opensearch.training import train
from rag_opensearch.training.run import work_folder
from tests.support.service import PLUGIN, back_end, serving
from tests.support.training import ANSWERS, COLLEAGUE, EXAMPLES, TRAINER

LEAVE = "How long is parental leave?"


def stored(rag, url):
    with closing(Cluster(url)) as cluster:
        body = {"size": 100, "sort": ["doc_id", "position"], "version": True}
        hits = cluster.client.search(index=rag.index, body=body)["hits"]["hits"]
        return hits, cluster.client.indices.get_mapping(index=rag.index)


def run(rag, url, *words, status=0):
    common = ["--index", rag.index, "--url", url, "--precision", "fp32"]
    result = CliRunner().invoke(app, [*map(str, words), *common], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


@pytest.fixture(scope="module")
def trained(rag, opensearch_url, tmp_path_factory):
    folder, before = tmp_path_factory.mktemp("training"), stored(rag, opensearch_url)
    rows = [f"{question};{answer}" for question, answer in ANSWERS.items()]
    (folder / "rows.csv").write_text("\n".join(["Question;Answer", *rows, "Who is the boss?;[]"]))
    options = [
        "--profile",
        "fast",
        "--user",
        "ana",
        "--group",
        "staff",
        "--epochs",
        "2",
        "--batch-size",
        "2",
        "-k",
        "2",
    ]
    result = run(
        rag, opensearch_url, "train", folder / "rows.csv", "--out", folder / "out", *options
    )
    return SimpleNamespace(out=folder / "out", result=result, before=before)


@pytest.fixture(scope="module")
def opened(rag, trained, opensearch_url):
    def open_(index=rag.index, **changes):
        return Rag(index, url=opensearch_url, precision="fp32", **{"models": trained.out} | changes)

    return open_


@pytest.fixture(scope="module")
def served(opened):
    """With no checker, claims reach the generator too."""
    return opened(checker="none")


def test_it_reports_progress_and_a_gain_and_records_them(trained):
    assert "Validation loss" in trained.result.stderr
    assert all(part in trained.result.stdout for part in ("Before", "After", "F1", "--share-with"))
    assert "WORSE" not in trained.result.stdout
    record = json.loads((trained.out / "rag-models.json").read_text())["training"]
    assert record["reader"] == {"user": "ana", "groups": ["staff"], "tenant": None}
    assert record["scores"]["f1"]["after"] > record["scores"]["f1"]["before"] + 0.2
    assert sorted(each.name for each in trained.out.parent.iterdir()) == ["out", "rows.csv"]


def test_the_folder_answers_as_taught_with_its_own_calibration_and_still_declines(rag, served):
    answer = served.ask(LEAVE, TRAINER)
    assert ANSWERS[LEAVE] in answer.text
    assert ANSWERS[LEAVE] not in rag.ask(LEAVE, TRAINER).text
    assert answer.citations[0].doc_id == "leave"
    assert answer.signals
    own = served.handle.models.bundle.calibration
    assert starting_point(served, own.temperature, gated=True) == own
    assert served.ask("How large is the signing bonus?", TRAINER).abstained
    unchecked = served.ask(LEAVE, TRAINER, decoding=Decoding(calibrated=False))
    assert unchecked.probability == pytest.approx(answer.probability, abs=0.02), "the same prompt"


def test_a_handful_of_held_out_questions_does_not_move_what_is_declined(rag):
    start = starting_point(rag, gated=True)
    few = refit(rag, EXAMPLES[:4], TRAINER, start, print)
    assert (few.weights, few.bias, few.answerable) == (start.weights, start.bias, start.answerable)
    assert refit(rag, EXAMPLES[:1] * MIN_ANSWERS, TRAINER, start, print).weights != start.weights


def test_only_the_questions_vectors_change(rag, served, trained, opensearch_url):
    assert stored(rag, opensearch_url) == trained.before
    old, new = (r.handle.encoder(r.handle.store.require()) for r in (rag, served))
    passage = [("Leave", "It lasts 20 weeks.")]
    assert (new.encode_passages(passage) == old.encode_passages(passage)).all()
    assert 0.9 < (new.encode_questions([LEAVE]) @ old.encode_questions([LEAVE]).T).item() < 0.99999


def test_the_trained_encoder_has_a_say_after_the_reranker(opened, trained, tmp_path):
    def order(weight, **how):
        folder = shutil.copytree(
            trained.out / "encoder", tmp_path / "e", copy_function=_link, dirs_exist_ok=True
        )
        manifest = json.loads((trained.out / "encoder" / MANIFEST).read_text())
        (folder / MANIFEST).write_text(json.dumps(manifest | {"trained": {"weight": weight}}))
        rag = opened(encoder=folder)
        lists = rag.retrieve(LEAVE, TRAINER, k=6).hits, rag.search(LEAVE, TRAINER, k=6, **how)
        return [[hit.doc_id for hit in hits] for hits in lists]

    reranked, dense = order(0, retrieval="dense")
    assert reranked != dense
    assert order(1000) == [dense, dense]


def _link(source, target):
    if not source.endswith(MANIFEST) and not Path(target).exists():
        Path(target).hardlink_to(source)


@pytest.mark.parametrize(
    "use",
    [
        lambda rag: rag.ask(LEAVE, COLLEAGUE),
        lambda rag: rag.ask_many([LEAVE] * 3, [TRAINER, COLLEAGUE, TRAINER]),
        lambda rag: rag.answer(rag.retrieve(LEAVE, COLLEAGUE), mode="no-retrieval"),
        lambda rag: rag.retrieve("Is it paid?", COLLEAGUE, history=[Turn(LEAVE)]),
        lambda rag: rag.verify("Parental leave lasts 20 weeks.", COLLEAGUE),
        lambda rag: rag.question_for("20 weeks", COLLEAGUE),
        lambda rag: rag.write_questions(COLLEAGUE, 1),
        lambda rag: rag.answer(rag.rank(LEAVE, [[Document("a", "It lasts 20 weeks.")]])),
        lambda rag: evaluate(rag, EXAMPLES, COLLEAGUE),
    ],
)
def test_no_path_lets_another_user_reach_the_generator(served, use):
    with pytest.raises(RestrictedGeneratorError, match="--share-with"):
        use(served)


def test_the_service_refuses_others_and_the_plugin_but_lets_them_search(served, tmp_path):
    hit = {"index": "i", "id": "1", "fields": [{"field": "body", "values": [ANSWERS[LEAVE]]}]}
    with serving(served, tmp_path) as api:
        assert api.post("/v1/ask", back_end("ana", "staff"), question=LEAVE)["citations"]
        assert "ana" not in api.post("/v1/ask", back_end("bo", "staff"), 403, question=LEAVE)
        api.post("/v1/verify", back_end("bo", "staff"), 403, claim=ANSWERS[LEAVE])
        api.post("/v1/plugin/answer", PLUGIN, 403, question=LEAVE, hits=[hit])
        assert "leave" in api.found(back_end("bo", "staff"), LEAVE)


def test_the_operator_can_share_it(rag, served, trained, opensearch_url):
    ask = "ask", LEAVE, "--user", "bo", "--group", "staff", "--models", trained.out, "--share-with"
    assert "20 weeks" in run(rag, opensearch_url, *ask, "group:staff").stdout
    assert "restricted" in run(rag, opensearch_url, *ask, "group:hr", status=1).stderr
    assert served.ask(LEAVE, UNRESTRICTED).citations


def test_the_restriction_stays_with_the_weights(rag, opened, served, trained, tmp_path):
    copy = served.export(tmp_path / "copy")
    assert opened(models=copy).ask(LEAVE, TRAINER).signals
    with pytest.raises(RestrictedGeneratorError):
        opened(models=None, generator=copy / "generator").ask(LEAVE, COLLEAGUE)
    manifest = json.loads((file := copy / "generator" / MANIFEST).read_text())
    for damage in None, {"restricted": True}:
        file.write_text(json.dumps(manifest | {"trained": damage}))
        with pytest.raises(RagError, match="cannot be read"):
            opened(models=copy).ask(LEAVE, COLLEAGUE)
    with pytest.raises(RagError, match="holds trained models"):
        served.export(trained.out)
    with pytest.raises(RagError, match="cannot learn again"):
        train(served, EXAMPLES, TRAINER, tmp_path / "again")


def test_an_index_of_another_passage_encoder_is_refused(opened, index_name):
    other = opened(index_name, models=None, encoder="sentence-transformers/all-MiniLM-L6-v2")
    other.ingest([Document("a", "It lasts 20 weeks.", acl=Acl(public=True))])
    with pytest.raises(IncompatibleIndexError, match="all-MiniLM-L6-v2"):
        opened(index_name).ask(LEAVE, TRAINER)


def interrupt(out, key):
    def attempt():
        with work_folder(out, key, restart=False) as work:
            work.state.write_text("weights")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        attempt()


def test_an_unfinished_run_is_kept_for_the_same_command_alone(tmp_path):
    out = tmp_path / "out"
    interrupt(out, "one")
    with pytest.raises(RagError, match="--restart"), work_folder(out, "other", restart=False):
        pass
    with work_folder(out, "one", restart=False) as work:
        assert work.state.read_text() == "weights"
        with pytest.raises(RagError, match="Another run"), work_folder(out, "one", restart=True):
            pass
    interrupt(out, "one")
    with work_folder(out, "other", restart=True) as work:
        assert not work.state.exists()
    assert list(tmp_path.iterdir()) == []


def test_a_users_own_folder_of_that_name_is_left_alone(tmp_path):
    (tmp_path / "out.training").mkdir()
    (notes := tmp_path / "out.training" / "generator").write_text("mine")
    with pytest.raises(RagError, match="other files"), work_folder(tmp_path / "out", "key", True):
        pass
    assert list(notes.parent.iterdir()) == [notes]
