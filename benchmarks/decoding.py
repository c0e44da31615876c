"""A chat model's time on ONNX Runtime against llama.cpp; with --drift 1, int8 against fp32.

Build llama.cpp for this processor, and name its server: the tests' build uses no AVX.
"""

import time
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import psutil
import urllib3

from benchmarks.support.harness import DATA, Run, log, ratio, table
from rag_opensearch.models.build.probes import predictions, total_variation
from rag_opensearch.models.folders import exported
from rag_opensearch.models.onnx.chat import ChatModel
from rag_opensearch.models.onnx.runtime import Runtime, usable_cores
from tests.support.llama_server import LARGE, llama_server

ARGUMENTS = {"data": DATA["data"], "--llama-server": {"type": Path, "help": "the program"}}
ARGUMENTS |= {"--generator": LARGE, "--threads": usable_cores(), "--drift": 0}
ARGUMENTS |= {"--prompts": 8, "--tokens-in": 600, "--tokens-out": 64}
OURS, THEIRS = "ONNX Runtime, int8", "llama.cpp, Q8_0"


def loaded(run: Run, precision: str) -> ChatModel:
    folder = exported("generator", run.options.generator, log)
    return ChatModel(folder, Runtime(precision, threads=run.options.threads))


def prompts_for(run: Run, model: ChatModel, count: int) -> list[tuple[int, ...]]:
    """Each question has its gold passage, and then others until the prompt is about long enough."""
    passages = {each.id: (each.title, each.text) for each in run.documents("nq")}
    others, prompts = cycle(passages.values()), []
    for question in run.questions(count):
        shown, sized = [passages[question.gold[0]]], []
        while not sized or len(sized[-1]) < run.options.tokens_in:
            sized.append(model.prompt(question.text, shown, "sentences"))
            shown.append(next(others))
        prompts.append(min(sized, key=lambda each: abs(len(each) - run.options.tokens_in)))
    return prompts


def written(model: ChatModel, context, length: int, end: int | None = None) -> tuple[int, ...]:
    reply = ()
    while len(reply) < length and end not in reply:
        reply += (int(model.predict([(context, reply)])[0].argmax()),)
    return reply


def clocks() -> np.ndarray:
    """The wall's, and the processor time of this process and the server."""
    served = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return np.array([time.perf_counter(), time.process_time() + served])


def ours(model: ChatModel, length: int, prompt) -> np.ndarray:
    """[reading, writing] by `clocks`."""
    began = clocks()
    (context,) = model.encode([prompt])
    read = clocks()
    written(model, context, length)
    return np.diff([began, read, clocks()], axis=0)


def theirs(url: str, length: int, prompt) -> np.ndarray:
    """It keeps the preamble between prompts, and reads the last token as it writes, as we do."""
    marks = [clocks()]
    for tokens, wanted in (prompt[:-1], 1), (prompt, length):
        body = {"prompt": tokens, "n_predict": wanted, "ignore_eos": True, "temperature": 0}
        body |= {"cache_prompt": True, "id_slot": 0}
        done = urllib3.request("POST", f"{url}/completions", json=body, timeout=600).json()
        marks.append(clocks())
    assert (done["timings"]["prompt_n"], done["timings"]["predicted_n"]) == (1, length)
    return np.diff(marks, axis=0)


def speed(run: Run) -> None:
    options, model = run.options, loaded(run, "int8")
    *prompts, other = prompts_for(run, model, options.prompts + 1)
    warm_up = other[: len(model.format.preamble("sentences")) + 16]
    with llama_server(
        model=options.generator, threads=options.threads, program=options.llama_server
    ) as url:
        methods = {
            OURS: partial(ours, model, options.tokens_out),
            THEIRS: partial(theirs, url, options.tokens_out),
        }
        results, _ = run.interleaved("times", methods, prompts, warm_up)
    print(
        f"{options.generator}, {options.threads} threads; {len(prompts)} prompts of "
        f"{np.mean([*map(len, prompts)]):.0f} tokens, and {options.tokens_out} written"
    )
    rows = []
    for clock, kind in enumerate(("wall", "processor")):
        for step, parts in {"Reading": [0], "Writing": [1], "Both": [0, 1]}.items():
            times = [np.array(results[name])[:, parts, clock].sum(axis=1) for name in methods]
            rows.append([f"{step}, {kind}", *(f"{np.mean(x):.2f}" for x in times), ratio(*times)])
    table(["Seconds", *methods, "First over second"], rows)


def drift(run: Run) -> None:
    model = loaded(run, "int8")
    prompts = prompts_for(run, model, run.options.prompts)

    def answered(prompt):
        (context,) = model.encode([prompt])
        reply = written(model, context, run.options.tokens_out, model.rules.end)
        return reply, np.array(model.predict([(context, reply[:n]) for n in range(len(reply))]))

    replies, rounded = zip(*run.each("int8", answered, prompts), strict=True)
    model = None  # Both may not fit.
    model = loaded(run, "fp32")
    pairs = [([prompt], [reply]) for prompt, reply in zip(prompts, replies, strict=True)]
    exact = np.concatenate(run.each("fp32", lambda pair: predictions(model, *pair), pairs))
    distances = total_variation(rounded := np.concatenate(rounded), exact)
    same = np.mean(rounded.argmax(axis=1) == exact.argmax(axis=1))
    table(
        ["Replies", "Tokens", "Mean total variation", "Largest", "Same top token"],
        [
            [
                len(pairs),
                len(exact),
                f"{distances.mean():.3f}",
                f"{max(distances):.3f}",
                f"{same:.1%}",
            ]
        ],
    )


def main(run: Run) -> None:
    (drift if run.options.drift else speed)(run)
