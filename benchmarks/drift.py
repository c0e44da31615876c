"""How far a precision, on a device, moves each model's outputs from fp32 on the processor."""

import numpy as np

from benchmarks.support.harness import DATA, SHORT, Run, table
from rag_opensearch import Rag
from rag_opensearch.models.batching import call
from rag_opensearch.models.batching import run as run_steps
from rag_opensearch.models.build.probes import distances
from rag_opensearch.models.onnx.runtime import MAX_DRIFT

ARGUMENTS = {
    "data": DATA["data"],
    "--questions": 50,
    "--precision": "fp16",
    "--device": "cpu",
    "--profile": {"choices": ["fast", "default", "accurate"], "default": "default"},
}


def outputs(rag, question, documents):
    """Each model's, for a question with its gold passage, which is first, and others."""
    models, passages = rag.handle.models, [(each.title, each.text) for each in documents]
    encoder, generator, gold = models.encoder(), models.generator().model, question.answers[0]
    vectors = [*encoder.encode_questions([question.text]), *encoder.encode_passages(passages)]
    prompts = [generator.prompt(question.text, [each]) for each in passages]
    contexts, tokens = run_steps(call(generator.encode, prompts)), generator.opening(gold)
    queries = [(each, tokens[:length]) for each in contexts for length in range(len(tokens) + 1)]
    return {
        "encoder": np.array(vectors, float),
        "reranker": models.reranker().score(question.text, passages),
        "generator": np.array(generator.predict(queries)),
        "checker": np.log(models.checker().check(f"{question.text}? {gold}.", passages)),
        "answer": rag.answer(rag.rank(question.text, [documents]), decoding=SHORT).text,
    }


def main(run: Run) -> None:
    options, documents = run.options, {each.id: each for each in run.documents("nq")}
    questions = run.questions(options.questions + 1)
    exact = Rag(profile=options.profile, precision="fp32")
    moved = Rag(profile=options.profile, precision=options.precision, device=options.device)

    def measure(number):
        shown = [documents[each.gold[0]] for each in questions[number : number + 2]]
        first, second = (outputs(rag, questions[number], shown) for rag in (exact, moved))
        apart = {role: distances(role, second[role], first[role]) for role in MAX_DRIFT}
        return apart | {"same": first["answer"] == second["answer"]}

    rows = run.each("drift", measure, range(options.questions))
    table(
        ["Model", "Outputs", "Mean", "Largest", "Limit"],
        [
            [role, len(apart), f"{apart.mean():.1g}", f"{apart.max():.1g}", limit]
            for role, limit in MAX_DRIFT.items()
            for apart in [np.concatenate([row[role] for row in rows])]
        ],
    )
    print(f"\nThe same answer to {sum(row['same'] for row in rows)} of {len(rows)} questions")
