"""Many users at once against one, and how quickly bad requests are refused meanwhile."""

import json
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import httpx
import jwt
import numpy as np
import psutil

from benchmarks.support.harness import DATA, Run, log, ratio, saved_whole, table
from benchmarks.support.processes import AUDIENCE, ISSUER, JWT_SECRET, as_user, service
from rag_opensearch import Acl, Document
from rag_opensearch.evaluation import Question

ARGUMENTS = DATA | {"--questions": 50, "--clients": 32, "--rounds": 5, "--repeats": 4}
ARGUMENTS |= {"--device": "cpu"}
OTHER_PASSAGES = 300
SHARE_SEEN = 0.1
WARM_UP = 30

Asked = tuple[str, str]


def corpus(
    documents: list[Document], questions: Sequence[Question], askers: dict[str, list[str]]
) -> list[Document]:
    """Each user sees the gold passages of their own questions, and a tenth of the rest."""
    chance, users = random.Random(0), sorted({user for each in askers.values() for user in each})
    owners = {gold: askers[question.text] for question in questions for gold in question.gold}
    others = [each for each in documents if each.id not in owners][:OTHER_PASSAGES]
    return [
        replace(each, acl=Acl(allow=[f"user:{user}" for user in allowed]))
        for each in [each for each in documents if each.id in owners] + others
        for allowed in [
            owners.get(each.id, []) + chance.sample(users, int(len(users) * SHARE_SEEN))
        ]
    ]


def bad_requests() -> dict[str, tuple[dict[str, str], str]]:
    def token(key: str | None, algorithm: str, expires: float) -> dict[str, str]:
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "u", "exp": time.time() + expires}
        return {"Authorization": f"Bearer {jwt.encode(claims, key, algorithm)}"}

    good, user = json.dumps({"question": "Why?"}), as_user("careless")
    return {
        "Malformed body": (user, good[:-1]),
        "Expired token": (token(JWT_SECRET, "HS256", -1), good),
        "Unsigned token": (token(None, "none", 3600), good),
        "Long question": (user, json.dumps({"question": "a" * 2001})),
        "Large k": (user, json.dumps({"question": "Why?", "k": 51})),
        "Body of 2 MB": (user, " " * 2_000_000),
    }


def peak_so_far(pid: int) -> int:
    """A running process's peak resident memory in MB, as Linux counts it."""
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


@saved_whole
def main(run: Run) -> None:
    options = run.options
    questions, users = (
        run.questions(options.questions),
        cycle(f"u{n}" for n in range(options.clients)),
    )
    # In a round, many clients ask each question several times, and one client asks it once.
    crowd = [(next(users), q.text) for _ in range(options.repeats) for q in questions]
    askers = {q.text: [user for user, text in crowd if text == q.text] for q in questions}
    documents = corpus(list(run.documents("nq", Acl(public=True))), questions, askers)
    allowed = {each.id: each.acl.allow for each in documents}
    statuses, faults, earlier, refusals = Counter(), Counter(), {}, {}

    with run.scratch("service") as rag:
        rag.ingest(documents)
        with (
            service(run.url, rag.index, "--device", options.device) as running,
            httpx.Client(base_url=running.url, timeout=300) as client,
            ThreadPoolExecutor(options.clients) as pool,
        ):

            def ask(asked: Asked) -> None:
                user, question = asked
                reply = client.post("/v1/ask", headers=as_user(user), json={"question": question})
                statuses[reply.status_code] += 1
                answer = reply.raise_for_status().json()
                shown = [each["hit"] for each in answer["passages"]] + answer["citations"]
                faults["passages shown"] += len(answer["passages"])
                faults["forbidden"] += sum(
                    f"user:{user}" not in allowed[s["doc_id"]] for s in shown
                )
                del answer["timings"]
                faults["repeated"] += asked in earlier
                faults["differing in any field"] += earlier.setdefault(asked, answer) != answer

            def refuse() -> None:
                for name, (headers, body) in bad_requests().items():
                    headers = headers | {"Content-Type": "application/json"}
                    began = time.perf_counter()
                    reply = client.post("/v1/ask", headers=headers, content=body)
                    seconds = time.perf_counter() - began
                    refusals.setdefault(name, (reply, []))[1].append(seconds)

            def timed(work: Callable[[], None], answers: int) -> tuple[float, float]:
                """The seconds, and the service's CPU seconds, for each answer."""
                began, used = time.perf_counter(), sum(process.cpu_times()[:2])
                work()
                used = sum(process.cpu_times()[:2]) - used
                return (time.perf_counter() - began) / answers, used / answers

            def one_client() -> None:
                for asked in crowd[: len(questions)]:
                    ask(asked)

            def all_clients() -> None:
                replies = pool.map(ask, crowd)
                next(replies)
                refuse()
                list(replies)

            process = psutil.Process(running.pid)
            # The checker loads when it is first needed.
            claim = {"claim": questions[0].text}
            client.post("/v1/verify", headers=as_user("u0"), json=claim).raise_for_status()
            alone, together, memory = [], [], []
            for number in range(options.rounds):
                # Untimed, as the service takes some questions to spread its passes again.
                for asked in crowd[-WARM_UP:]:
                    ask(asked)
                alone.append(timed(one_client, len(questions)))
                together.append(timed(all_clients, len(crowd)))
                memory.append(peak_so_far(running.pid))
                log(f"{number + 1} of {options.rounds}")

    sent = options.rounds * len(crowd)
    print(f"{sent} requests from {options.clients} clients; the rest from one")
    print(f"Statuses: {dict(statuses)}; {dict(faults)}")
    print(f"The service's peak memory by the end of each round, MB: {memory}")
    for name, rounds in {"One client": alone, "All clients": together}.items():
        seconds, used = np.mean(rounds, axis=0)
        print(f"{name}: {1 / seconds:.2f} answers a second, for {used:.3f} CPU seconds each")
    seconds = ([wall for wall, _ in rounds] for rounds in (alone, together))
    print(f"Throughput, together over alone: {ratio(*seconds)}")
    rows = [
        [name, reply.status_code, f"{1000 * max(seconds):.0f}", reply.json()["error"]["message"]]
        for name, (reply, seconds) in refusals.items()
    ]
    table(["Under that load", "Status", "Slowest, ms", "Message"], rows)
