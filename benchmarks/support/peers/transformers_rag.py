"""transformers' RAG classes, given prompts and a prior so that only generation is timed."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers as hf

from rag_opensearch.types import Tokens


class TransformersRag:
    def __init__(self, name: str, k: int, max_tokens: int, threads: int) -> None:
        torch.set_num_threads(threads)
        generator = hf.AutoModelForSeq2SeqLM.from_pretrained(name).eval()
        # The classes insist on a question encoder. This one is never run.
        unused = hf.DPRQuestionEncoder(hf.DPRConfig(num_hidden_layers=1))
        ids = {
            name: getattr(generator.config, name)
            for name in ("decoder_start_token_id", "eos_token_id", "pad_token_id")
        }
        config = hf.RagConfig.from_question_encoder_generator_configs(
            unused.config, generator.config, n_docs=k, **ids
        )
        kinds = {"sequence": hf.RagSequenceForGeneration, "token": hf.RagTokenForGeneration}
        self._models: dict[str, Any] = {
            mode: kind(config, question_encoder=unused, generator=generator).eval()
            for mode, kind in kinds.items()
        }
        self._pad, self._max_length = ids["pad_token_id"], max_tokens + 1

    def generate(self, mode: str, prompts: Sequence[Tokens], log_prior: Sequence[float]) -> Tokens:
        # Padded to the longest. transformers' own retriever pads to 300, which is slower.
        ids = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, prompts)), True, self._pad)
        output = self._models[mode].generate(
            context_input_ids=ids,
            context_attention_mask=(ids != self._pad).long(),
            doc_scores=torch.tensor([log_prior]),
            num_beams=1,
            max_length=self._max_length,
        )
        return tuple(output[0].tolist())
