"""Teaching Fusion-in-Decoder. `generation/test_parity.py` checks its forward pass against ONNX."""

import numpy as np
import pytest

from rag_opensearch import Decoding, Rag, RagError
from rag_opensearch.errors import RestrictedGeneratorError
from rag_opensearch.evaluation import Question
from rag_opensearch.training import Training, train
from rag_opensearch.training.data import split
from rag_opensearch.training.run import prepare
from rag_opensearch.training.torch.loop import torch_rag
from tests.support.training import COLLEAGUE, EXAMPLES, TRAINER

LEAVE = EXAMPLES[0]


def test_the_folder_answers_by_fusion_with_the_prompt_that_it_learnt(
    rag, opensearch_url, tmp_path, monkeypatch
):
    options = Training(mode="fusion", k=2, epochs=1, batch_size=1)
    report = train(rag, EXAMPLES, TRAINER, tmp_path / "out", options)
    assert report.kept.loss < 0.8 * report.checks[0].loss
    assert report.encoder_weight is None

    served = Rag(rag.index, url=opensearch_url, precision="fp32", models=report.out)
    model, prompts = served.handle.models.generator().model, []
    prepare = model.prepare
    monkeypatch.setattr(model, "prepare", lambda prompt: prompts.append(prompt) or prepare(prompt))
    answer = served.ask(LEAVE.text, TRAINER, k=2, decoding=Decoding(length="short"))
    assert (answer.method, answer.citations[0].doc_id) == ("fusion", "leave")
    assert "20 weeks" in answer.text
    assert (prompts[0].task, len(prompts[0].passages)) == (model.trained.task, 2)
    with pytest.raises(RestrictedGeneratorError):
        served.ask(LEAVE.text, COLLEAGUE)


def test_it_learns_to_decline_from_as_many_passages_as_it_answers_from(rag):
    options = Training(mode="fusion", k=3, lora=2, hide=1)
    model = torch_rag(prepare(rag.handle, split(EXAMPLES, None, 0.1, 0), TRAINER, options, None))
    shown, forward = [], model.generator.log_probs
    model.generator.log_probs = lambda *given: shown.append(given) or forward(*given)
    model.learn(LEAVE, np.random.default_rng(0))

    def holding(prompts):
        return sorted("20 weeks" in model.tokens.generator.text(each) for each in prompts)

    (lacking, refusal), (read, target) = shown
    assert (holding(lacking), refusal) == ([False] * 3, model.tokens.no_answer())
    assert (holding(read), target) == ([False, False, True], model.tokens.target(LEAVE))
    moved = {name for name, each in model.generator.parameters.items() if each.grad.any()}
    assert {name.partition(".")[0] for name in moved} == {"encoder", "decoder"}


@pytest.mark.parametrize("more", [{"learn": "both"}, {"learn": "encoder"}, {"objective": "distil"}])
def test_the_query_encoder_cannot_learn_from_it(more):
    with pytest.raises(RagError, match="no prior"):
        Training(mode="fusion", **more)


def test_claims_are_not_fused(rag, tmp_path):
    claims = [Question(each.answers[0], ("SUPPORTS",)) for each in EXAMPLES]
    with pytest.raises(RagError, match="one passage at a time"):
        train(rag, claims, TRAINER, tmp_path / "out", Training(mode="fusion"))
