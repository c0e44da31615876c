"""The training loss and its gradients against transformers' RAG classes on the same weights."""

from copy import deepcopy
from functools import partial

import pytest
import torch
import transformers as hf

from rag_opensearch.training.torch import step
from rag_opensearch.training.torch.models import teacher_forced
from rag_opensearch.training.torch.step import distillation_loss, marginal_loss
from tests.support import checkpoints
from tests.support.checkpoints import BEGIN, END, PAD

KINDS = {"sequence": hf.RagSequenceForGeneration, "token": hf.RagTokenForGeneration}
LENGTHS = (7, 31, 18, 3)


def losses(mode, generator, together):
    """Ours and transformers', each with its own generator and scores, after the way back."""
    random = torch.Generator().manual_seed(0)
    prompts, (target,) = (
        [(BEGIN, *torch.randint(5, 261, [n], generator=random).tolist(), END) for n in lengths]
        for lengths in (LENGTHS, [4])
    )
    scores = torch.tensor([2.0, 1.0, 0.0, -9.0], requires_grad=True)
    start, their_scores = generator.config.decoder_start_token_id, deepcopy(scores)
    reference = checkpoints.rag(KINDS[mode], deepcopy(generator), n_docs=len(prompts))
    ids = torch.nn.utils.rnn.pad_sequence([*map(torch.tensor, prompts)], True, PAD)
    expected = reference(
        context_input_ids=ids,
        context_attention_mask=(ids != PAD).long(),
        doc_scores=their_scores[None],
        labels=torch.tensor([[start, *target]]),
    ).loss
    expected.backward()

    groups = [prompts] if together else [[prompt] for prompt in prompts]
    loss = step.backward(
        partial(marginal_loss, scores.log_softmax(0), mode=mode),
        [teacher_forced(generator, group, target) for group in groups],
    )
    assert loss == pytest.approx(expected.item(), abs=1e-4)
    assert scores.grad == pytest.approx(their_scores.grad, abs=1e-4)
    return reference.generator


@pytest.mark.parametrize("together", [False, True], ids=["as-on-cpu", "as-on-cuda"])
@pytest.mark.parametrize("build", [checkpoints.bart, checkpoints.t5])
@pytest.mark.parametrize("mode", KINDS)
def test_loss_and_gradients(mode, build, together, monkeypatch):
    monkeypatch.setattr(step, "NEGLIGIBLE", 0)
    generator = build()
    checkpoints.assert_same_gradients(generator, losses(mode, generator, together), 1e-4)


@pytest.mark.parametrize("mode", KINDS)
def test_skipping_negligible_passages_barely_moves_the_gradient(mode):
    generator, ways_back = checkpoints.t5(), []
    generator.shared.weight.register_post_accumulate_grad_hook(ways_back.append)
    checkpoints.assert_same_gradients(generator, losses(mode, generator, False), 0.02)
    assert 0 < len(ways_back) < len(LENGTHS)


def test_distillation_pulls_the_prior_towards_the_generators_posterior():
    scores = torch.tensor([0.5, 0.0, -1.0], requires_grad=True)
    log_probs = torch.tensor([[0.2, 0.5], [0.6, 0.5], [0.2, 0.5]]).log().requires_grad_()
    posterior = torch.tensor([0.2, 0.6, 0.2])
    loss = distillation_loss(scores.log_softmax(0), log_probs)
    loss.backward()
    divergence = torch.nn.functional.kl_div(scores.log_softmax(0), posterior, reduction="sum")
    assert loss.item() == pytest.approx(divergence.item())
    assert scores.grad == pytest.approx(scores.detach().softmax(0) - posterior, abs=1e-6)
    assert log_probs.grad is None
