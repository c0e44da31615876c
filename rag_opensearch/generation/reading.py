"""A question's passages as the generator is shown them, and what they bear out."""

from collections.abc import Iterable
from itertools import zip_longest

from rag_opensearch.generation.doubting import Doubting
from rag_opensearch.generation.evidence import cite, respelled, shares_a_word
from rag_opensearch.generation.merging import merged
from rag_opensearch.generation.sequence import rag_sequence
from rag_opensearch.generation.sources import Candidate, Source
from rag_opensearch.generation.steps import Steps
from rag_opensearch.generation.token import rag_token
from rag_opensearch.models.prompts import WAY_OUT, Passages, Task
from rag_opensearch.models.protocols import LanguageModel
from rag_opensearch.settings import Decoding, TokenRules
from rag_opensearch.types import Citation, Hit, Method, Retrieved, Tokens, WeighedPassage


class Reading:
    def __init__(
        self,
        generator: LanguageModel,
        retrieved: Retrieved,
        method: Method,
        rules: TokenRules,
        task: Task,
    ) -> None:
        self.generator, self.retrieved, self.method = generator, retrieved, method
        self._rules, self._task = rules, task
        self._shown = {self._source(hits, prior): hits for hits, prior in self._groups()}
        self.sources = list(self._shown)
        """In order of prior."""

    def decode(self, decoding: Decoding, count: int | None = None) -> Steps[list[Candidate]]:
        """The answer and then the others, from the first `count` sources."""
        search = rag_token if self.method == "token" else rag_sequence
        found = yield from search(self.sources[:count], self._rules, decoding)
        candidates = merged(found, self.spell)
        # RAG-Token's search has its own order, which is not that of whole answers' probability.
        return candidates if self.method == "token" else likeliest(candidates)

    def spell(self, tokens: Tokens) -> str:
        return respelled(self.generator.text(tokens), self.retrieved.hits)

    def weighed(self, candidate: Candidate) -> list[WeighedPassage]:
        """Passages that share one prompt share its weight."""
        pairs = zip_longest(self._shown.items(), candidate.posterior.tolist())
        return [
            WeighedPassage(hit, source.prior / len(hits), None if p is None else p / len(hits))
            for (source, hits), p in pairs
            for hit in hits
        ]

    def usable(self, passages: Iterable[WeighedPassage]) -> list[tuple[Hit, float]]:
        """Those read. Where no reranker has judged relevance, they must touch the question."""
        question, judged = self.retrieved.question, self.retrieved.relevant is not None
        return [
            (each.hit, each.posterior)
            for each in passages
            if each.posterior is not None and (judged or shares_a_word(question, each.hit))
        ]

    def support(self, tokens: Tokens, passages: Iterable[WeighedPassage]) -> list[Citation]:
        return cite(self.retrieved.question, self.spell(tokens), self.usable(passages))

    def doubt(self, hit: Hit) -> Steps[float]:
        """The log odds that the generator, when it may, says that this passage has no answer."""
        generator = self.generator
        if not generator.instructable:
            return 0.0
        source = next(source for source, hits in self._shown.items() if hit in hits)
        if not isinstance(source, Doubting):
            prompt = generator.prompt(self.retrieved.question, self._texts([hit]), "doubt")
            source = Doubting(prompt, 0.0, generator.rules, generator.opening(WAY_OUT))
        return (yield from source.log_odds())

    def _groups(self) -> list[tuple[list[Hit], float]]:
        """The passages of each prompt and its log prior, in order of prior."""
        pairs = zip(self.retrieved.hits, self.retrieved.log_prior, strict=True)
        ranked = sorted(pairs, key=lambda pair: -pair[1])
        counts = {"no-retrieval": 0, "top-passage": 1, "one-prompt": None, "fusion": None}
        if self.method in counts:
            return [([hit for hit, _ in ranked[: counts[self.method]]], 0.0)]
        return [([hit], log_prior) for hit, log_prior in ranked]

    def _source(self, hits: list[Hit], log_prior: float) -> Source:
        generator, question, task = self.generator, self.retrieved.question, self._task
        if self.method == "fusion":
            parts = [generator.prompt(question, self._texts([hit]), task) for hit in hits]
            prompt = generator.fused(parts)
        else:
            prompt = generator.prompt(question, self._texts(hits), task)
        prompt = generator.searched(prompt, self._rules, self.method)
        if task == "doubt":
            return Doubting(prompt, log_prior, self._rules, generator.opening(WAY_OUT))
        return Source(prompt, log_prior, self._rules)

    def _texts(self, hits: list[Hit]) -> Passages:
        bridge = self.retrieved.bridge
        return [(hit.context, hit.text) for hit in ([bridge, *hits] if bridge and hits else hits)]


def likeliest(candidates: Iterable[Candidate]) -> list[Candidate]:
    return sorted(candidates, key=lambda candidate: -candidate.log_probability)
