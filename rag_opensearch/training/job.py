"""Everything that decides what a training run learns, checked before it starts."""

import hashlib
import json
from dataclasses import asdict, dataclass, replace

from rag_opensearch.errors import InputError
from rag_opensearch.models.encoder import Encoder
from rag_opensearch.models.generator import OnnxGenerator
from rag_opensearch.models.library import Library
from rag_opensearch.operations.workbench import Workbench
from rag_opensearch.training.candidates import Finder
from rag_opensearch.training.examples import Examples
from rag_opensearch.training.wording import Wording
from rag_opensearch.training_options import Training
from rag_opensearch.types import Filter, Principal, Reader


@dataclass(frozen=True)
class Job:
    examples: Examples
    options: Training
    models: Library
    encoder: Encoder
    finder: Finder
    wording: Wording

    @property
    def key(self) -> str:
        """Only a run with the same one is resumed."""
        finder, examples = self.finder, self.examples
        who = finder.reader
        parts = [
            [
                [(e.text, e.answers) for e in rows]
                for rows in (examples.training, examples.validation)
            ],
            asdict(self.options),
            [sorted(who.entries), who.tenant] if isinstance(who, Principal) else None,
            [finder.store.name, finder.filter, finder.encoder.fingerprint],
            [self.encoder.manifest.query_encoder, self.wording.generator.name],
        ]
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def prepare(
    bench: Workbench, examples: Examples, reader: Reader, options: Training, filter: Filter | None
) -> Job:
    models = bench.models
    if models.endpoint is not None:
        raise InputError("Training needs a local generator. Leave out the endpoint.")
    retrieval = options.retrieval or models.defaults.retrieval
    encoder = bench.encoder(bench.store.require())
    generator = models.generator_for(reader)
    if options.learns_generator and not isinstance(generator, OnnxGenerator):
        raise InputError(
            f"Only T5 and BART generators can learn, and {generator.name} is a chat model. "
            "Pass --learn encoder, which keeps it frozen."
        )
    if (options.learns_generator and generator.trained) or (
        options.learns_encoder and encoder.manifest.trained
    ):
        raise InputError(
            "A trained model is kept only as ONNX, and cannot learn again. Train the original "
            "on all of the examples."
        )
    if examples.are_claims and not generator.instructable:
        raise InputError("Claims need a generator that follows instructions, such as Flan-T5.")
    wording = Wording(generator, examples.are_claims)
    wording.check([*examples.training, *examples.validation])
    count = max(options.candidates, options.k)
    finder = Finder(bench.store, reader, encoder.identity, retrieval, count, filter)
    return Job(examples, replace(options, retrieval=retrieval), models, encoder, finder, wording)
