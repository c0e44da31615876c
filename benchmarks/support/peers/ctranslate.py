"""CTranslate2, the usual fast runtime for T5 on a processor."""

from collections import Counter
from collections.abc import Sequence
from math import exp

import ctranslate2
from tokenizers import Tokenizer

from rag_opensearch.settings import cache_folder
from rag_opensearch.types import Tokens


class CTranslate:
    def __init__(self, name: str, precision: str, max_tokens: int, threads: int) -> None:
        folder = cache_folder() / "benchmarks" / f"ctranslate2-{name.replace('/', '-')}"
        if not (folder / "model.bin").exists():
            ctranslate2.converters.TransformersConverter(name).convert(str(folder), force=True)
        self._model = ctranslate2.Translator(
            str(folder), compute_type=precision, intra_threads=threads
        )
        self._tokenizer, self._max_tokens = Tokenizer.from_pretrained(name), max_tokens

    def generate(self, prompts: Sequence[Tokens], log_prior: Sequence[float]) -> Tokens:
        """Greedy decoding of each prompt in one batch, pooled as in fast RAG-Sequence."""
        results = self._model.translate_batch(
            [list(map(self._tokenizer.id_to_token, prompt)) for prompt in prompts],
            beam_size=1,
            length_penalty=0,
            max_input_length=0,
            max_decoding_length=self._max_tokens,
            return_scores=len(prompts) > 1,
        )
        pooled: Counter[Tokens] = Counter()
        for result, prior in zip(results, log_prior, strict=True):
            answer = tuple(map(self._tokenizer.token_to_id, result.hypotheses[0]))
            pooled[answer] += exp(prior + sum(result.scores))
        return pooled.most_common(1)[0][0]
