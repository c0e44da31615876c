"""The roles of docs/cluster.md against the requests that each job really sends."""

import re
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

import pytest
import yaml

from benchmarks.faults.jobs import OTHER_CHUNKING, scratch_job
from benchmarks.faults.proxy import proxy
from benchmarks.faults.traffic import ASKER, GRANTED, REVOKED
from rag_opensearch import UNRESTRICTED, Document
from rag_opensearch.settings import IndexSettings
from rag_opensearch.store import Cluster

PAGE = (Path(__file__).parents[2] / "docs" / "cluster.md").read_text()
ROLES = yaml.safe_load(re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1])
CLUSTER = ""

# The actions that a node runs for each request. The security plugin takes the first of a
# multi-request for a cluster permission, and wants `aliases` too of a create that has any.
ACTIONS = {
    "GET /": ["cluster:monitor/main"],
    "GET /_cluster/health": ["cluster:monitor/health"],
    "GET /_cluster/s(tate|ettings)": ["cluster:monitor/state"],
    "GET /_nodes/stats": ["cluster:monitor/nodes/stats"],
    "GET /_nodes/(plugins|jvm)": ["cluster:monitor/nodes/info"],
    "GET /_plugins/_security": [],
    "GET /X": ["indices:admin/get"],
    "PUT /X": ["indices:admin/create", "indices:admin/aliases"],
    "DELETE /X": ["indices:admin/delete"],
    "GET /X/_mapping": ["indices:admin/mappings/get"],
    "PUT /X/_mapping": ["indices:admin/mapping/put"],
    "GET /X/_settings": ["indices:monitor/settings/get"],
    "PUT /X/_settings": ["indices:admin/settings/update"],
    "GET /X/_stats": ["indices:monitor/stats"],
    "GET /X/_alias": ["indices:admin/aliases/get"],
    "POST /_aliases": ["indices:admin/aliases"],
    "POST /X/_refresh": ["indices:admin/refresh", "indices:admin/refresh[s]"],
    "POST /X/_search": ["indices:data/read/search"],
    "POST /X/_msearch": ["indices:data/read/msearch", "indices:data/read/search"],
    "POST (/X)?/_mget": ["indices:data/read/mget", "indices:data/read/mget[shard]"],
    "POST /X/_bulk": ["indices:data/write/bulk", "indices:data/write/bulk[s]"],
}
CLUSTER_WIDE = re.compile(r"cluster:.*|indices:data/.*/(msearch|mget|bulk)")


def needs(request, job):
    """Each action with its index, as the page's example would name it."""
    path = unquote(request.path)
    shape = re.sub(r"^/[^_/][^/]*", "/X", path)
    line = f"{request.method} {'/'.join(shape.split('/')[:3])}"
    [actions] = [
        actions for key, actions in ACTIONS.items() if re.fullmatch(f"{key}(/[^_].*)?", line)
    ]
    if request.is_bulk:
        kinds = re.findall(
            rb'^\{"(create|index|update|delete)":\{"_id"', request.body, re.MULTILINE
        )
        written = {kind.decode().replace("create", "index") for kind in kinds}
        actions = [*actions, *(f"indices:data/write/{kind}" for kind in written)]
    names = re.findall(rf"{job.name}[\w~*-]*", path if "X" in shape else request.body.decode())
    indices = {name.replace(job.source, "articles").replace(job.name, "handbook") for name in names}
    return {
        (action, index)
        for action in actions
        for index in ([CLUSTER] if CLUSTER_WIDE.fullmatch(action) else indices)
    }


def grants(role):
    for action in ROLES[role].get("cluster_permissions", ()):
        yield action, [CLUSTER]
    for entry in ROLES[role]["index_permissions"]:
        yield from ((action, entry["index_patterns"]) for action in entry["allowed_actions"])


def covers(grant, need):
    return fnmatchcase(need[0], grant[0]) and any(fnmatchcase(need[1], each) for each in grant[1])


@pytest.fixture(scope="module")
def needed(opensearch_url):
    """What the jobs of each role asked for, on a plain index and on an attached one."""
    needed, requests = {role: set() for role in ROLES}, []

    def record(role, *calls):
        for call in calls:
            call()
        needed[role].update(*(needs(request, job) for request in requests))
        requests.clear()

    for kind in ("ingest", "attach"):
        with (
            scratch_job(opensearch_url, kind, 5) as job,
            proxy(opensearch_url, lambda each: requests.append(each) or each.forward()) as url,
            job.builder(url) as builder,
            job.open(url) as rag,
        ):
            run_jobs(job, builder, rag, record, opensearch_url)
    return needed


def run_jobs(job, builder, rag, record, direct_url):
    first, second = (Document(id=f"s{n}", text=f"the code is {n}", acl=GRANTED) for n in range(2))
    if job.attached:
        job.prepare(direct_url, [first, second])
        record("rag_operator", *job.calls(builder))
    else:
        record("rag_operator", lambda: builder.ingest([first, second]))
    record(
        "rag_reader",
        lambda: rag.search("the code", ASKER, retrieval="dense"),
        lambda: rag.status(ASKER),
        lambda: rag.text("s0", ASKER),
    )
    if job.attached:
        with closing(Cluster(direct_url)) as cluster:
            job.write_source(cluster, [Document(id="s0", text="new", acl=REVOKED)], ["s1"])
        record("rag_sync", rag.sync, lambda: rag.status(UNRESTRICTED))
    else:
        record(
            "rag_writer",
            *job.calls(rag),
            lambda: rag.set_acl("s0", REVOKED),
            lambda: rag.delete("s1"),
        )
    settings = IndexSettings(replicas=0)
    record(
        "rag_operator",
        lambda: rag.reindex(chunking=OTHER_CHUNKING, index_settings=settings),
        rag.rollback,
        rag.doctor,
        rag.discard_spares,
        rag.drop,
    )


@pytest.mark.parametrize("role", ROLES)
def test_a_role_and_those_before_it_cover_its_jobs_and_it_has_nothing_to_spare(needed, role):
    held = [grant for each in [*ROLES][: [*ROLES].index(role) + 1] for grant in grants(each)]
    assert [need for need in needed[role] if not any(covers(g, need) for g in held)] == []
    assert [g for g in grants(role) if not any(covers(g, need) for need in needed[role])] == []
