"""A first run from empty caches, what can go wrong in it, and the cache that it leaves."""

import gc
import json
import os
import resource
import select
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

from rag_opensearch import Document, Rag
from rag_opensearch.cli.demo import HANDBOOK
from rag_opensearch.errors import LocalNodeError
from rag_opensearch.local import install
from rag_opensearch.models import folders, hub
from rag_opensearch.operations.cache import survey
from rag_opensearch.settings import PROFILES
from tests.support.local_node import reachable_folder
from tests.support.mock_hub import mock_hub, snapshot

FAST = PROFILES["fast"]
RERANKER = FAST.reranker
CALL = """
import sys
from rag_opensearch.errors import RagError
from rag_opensearch.models import folders, hub
try:
    print({})
except RagError as error:
    sys.exit(str(error))
"""
FETCH = [sys.executable, "-c", CALL.format(f"hub.checkpoint({RERANKER!r}, print)")]
BUILD = [sys.executable, "-c", CALL.format(f"folders.exported('reranker', {RERANKER!r}, print)")]
COMMAND = [sys.executable, "-m", "rag_opensearch"]
CACHE = [*COMMAND, "cache"]


@dataclass
class Machine:
    """Caches of its own, and a Hub that only it uses."""

    folder: Path
    hub: object

    @property
    def environment(self):
        own = {"HF_ENDPOINT": self.hub.url, "HF_HUB_CACHE": str(self.folder / "hub")}
        own |= {"RAG_OPENSEARCH_CACHE": str(self.folder), "RAG_OPENSEARCH_URL": ""}
        return os.environ | own | {"HF_TOKEN": "none"}

    def start(self, command, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=self.environment, **pipes | options)

    def run(self, command, status=0, **options):
        process = self.start(command, **options)
        out, errors = process.communicate()
        assert process.returncode == status, errors
        return errors if status else out

    def wait_for_a_part(self):
        deadline = time.monotonic() + 60
        while not any(file.stat().st_size for file in self.folder.rglob("*.incomplete")):
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def resumes(self):
        self.hub.fault = None
        said = self.run(FETCH)
        fetched = Path(said.splitlines()[-1], "model.safetensors").read_bytes()
        assert fetched == (snapshot(RERANKER) / "model.safetensors").read_bytes()
        return self.hub.starts[-1] > 0 and f"Resuming {RERANKER} at" in said

    def size(self):
        files = [path.lstat() for path in self.folder.rglob("*") if not path.is_dir()]
        return sum({file.st_ino: file.st_size for file in files}.values())


@pytest.fixture
def machine():
    # Not tmp_path, for which root's programs would be those that every other test uses.
    with reachable_folder() as folder, mock_hub() as server:
        yield Machine(folder, server)


@pytest.fixture
def cache(machine, monkeypatch):
    """The machine's cache, for this process."""
    monkeypatch.setenv("RAG_OPENSEARCH_CACHE", str(machine.folder))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(machine.folder / "hub"))
    return machine.folder


def no_file_above(size):
    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def test_the_demo_fetches_its_models_beside_the_node_and_ctrl_c_ends_it(machine):
    machine.hub.fault = "stall"
    (machine.folder / "local").mkdir()
    # As if the node's install took for ever.
    with FileLock(machine.folder / "local" / "install.lock"):
        demo = machine.start([*COMMAND, "demo", "--profile", "fast", "--json"])
        try:
            under_way = {machine.hub.stalled.get(timeout=60) for _ in range(4)}
        finally:
            demo.send_signal(signal.SIGINT)
        out, errors = demo.communicate(timeout=60)
    assert under_way == {FAST.encoder, RERANKER, FAST.generator, FAST.checker}
    assert (demo.returncode, out) == (130, "")
    assert f"Downloading {RERANKER} (91 MB).\n" in errors
    assert errors.endswith("Interrupted. What was finished is kept.\n")
    assert "\x1b" not in errors


def test_a_command_fetches_only_what_it_uses(machine, cli):
    assert "There is no index" in machine.run(cli.process("ask", "Why?", "--user", "ann"), 1)
    assert not machine.hub.asked
    machine.hub.fault = "damage"
    assert "arrived damaged" in machine.run(cli.process("ingest", HANDBOOK), 1)
    assert machine.hub.asked == {FAST.encoder}


def test_a_terminal_shows_how_far_each_download_is(machine, cli):
    machine.hub.fault, shown = "stall", b""
    ours, theirs = os.openpty()
    ingest = machine.start(cli.process("ingest", HANDBOOK), stderr=theirs)
    os.close(theirs)
    deadline = time.monotonic() + 60
    while b"e5-small-v2: 21 of 133 MB" not in shown:
        assert time.monotonic() < deadline
        assert select.select([ours], [], [], 60)[0], shown
        shown += os.read(ours, 4096)
    ingest.kill()
    assert ingest.communicate()[0] == ""
    os.close(ours)


def test_a_cut_download_goes_on_from_there(machine):
    machine.hub.fault = "cut"
    assert f"Could not download {RERANKER}: the Hugging Face Hub" in machine.run(FETCH, 1)
    assert machine.resumes()


def test_a_killed_download_goes_on_from_there(machine):
    machine.hub.fault = "stall"
    first = machine.start(FETCH)
    machine.wait_for_a_part()
    first.kill()
    first.communicate()
    assert machine.resumes()


def test_a_full_disk_is_named_and_loses_nothing(machine):
    said = machine.run(FETCH, 1, preexec_fn=no_file_above(30_000_000))
    assert f"the disk of {machine.folder / 'hub'} is full" in said
    assert machine.resumes()


def test_a_damaged_file_is_never_used(machine):
    machine.hub.fault = "damage"
    assert "arrived damaged" in machine.run(FETCH, 1)
    assert not machine.resumes()
    for file in next(machine.folder.glob("hub/models--*/snapshots/*")).iterdir():
        file.write_bytes(b"{}")  # As after a power cut.
    assert not machine.resumes()
    config = next(machine.folder.glob("hub/models--*/snapshots/*/config.json"))
    assert config.read_bytes() == (snapshot(RERANKER) / "config.json").read_bytes()


@pytest.mark.parametrize("weights", ["model.safetensors", "a.safetensors", "pytorch_model.bin"])
def test_a_checkpoint_that_transformers_fetched_serves_offline(machine, monkeypatch, weights):
    repository = machine.folder / "hub" / "models--some--model"
    files = {"config.json": "{}", weights: ""}
    if weights == "a.safetensors":
        files["model.safetensors.index.json"] = json.dumps({"weight_map": {"w": weights}})
    (folder := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    for file, content in files.items():
        (folder / file).write_text(content)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(folder.name)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    fetch = [sys.executable, "-c", CALL.format("hub.checkpoint('some/model', print)")]
    assert machine.run(fetch) == f"{folder}\n"


def test_a_mirrors_password_is_never_shown(machine, monkeypatch):
    machine.hub.url = machine.hub.url.replace("://", "://ann:sesame@")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    said = machine.run(FETCH, 1)
    assert "Could not download" in said
    assert "sesame" not in said


def test_a_build_ends_with_the_program_that_began_it():
    program = """
import psutil, time
from rag_opensearch.downloads import in_background
from rag_opensearch.models.worker import run_in_child
in_background(lambda: run_in_child("subprocess:call", "wait", args=["sleep", "20"]))
while len(started := psutil.Process().children(recursive=True)) < 2:
    time.sleep(0.02)
print(*(each.pid for each in started))
"""
    said = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    build, its_work = map(int, said.stdout.split())
    goes_on = psutil.pid_exists(build) and psutil.Process(build).status() != psutil.STATUS_ZOMBIE
    os.kill(its_work, signal.SIGKILL)
    assert (goes_on, said.stderr) == (False, b"")


def test_weights_in_the_hubs_shared_store_are_used_as_they_are(machine):
    machine.run(FETCH)
    blob = next(machine.folder.glob("hub/*/snapshots/*/model.safetensors")).resolve()
    blob.symlink_to(shared := blob.rename(machine.folder / ("0" * 64)))
    machine.run(FETCH)
    assert (blob.resolve(), len(machine.hub.starts)) == (shared, 1)


@pytest.mark.parametrize(("then", "resumed"), [(None, True), ("no ranges", False)])
def test_the_nodes_downloads_resume_and_are_checked(machine, then, resumed):
    source = (snapshot(RERANKER) / "model.safetensors").resolve()
    url = f"{machine.hub.url}/{RERANKER}/resolve/main/model.safetensors"
    size = source.stat().st_size
    package = {"name": "openjdk", "fn": "a.conda", "url": url, "size": size, "sha256": source.name}
    for machine.hub.fault, cause in (("damage", "damaged"), ("cut", "peer closed")):
        with pytest.raises(LocalNodeError, match=f"Could not fetch openjdk.*{cause}"):
            install.download(package, machine.folder, print)
    machine.hub.fault = then
    install.download(package, machine.folder, print)
    assert (machine.folder / "a.conda").read_bytes() == source.read_bytes()
    assert (len(machine.hub.starts), machine.hub.starts[-1] > 0) == (4, resumed)


def test_a_build_survives_a_full_disk_and_clearing_it_frees_what_was_said(machine, request):
    machine.run(FETCH)
    machine.hub.asked.clear()
    assert "is full" in machine.run(BUILD, 1, preexec_fn=no_file_above(1_000_000))
    model = Path(machine.run(BUILD).splitlines()[-1])
    assert not machine.hub.asked, "a pinned model in the cache needs no network"

    request.getfixturevalue("cache")
    with Rag() as rag:
        rag.rank("Why?", [[Document("a", "Because.")]])
        assert "a running program uses it" in machine.run(CACHE)
    del rag
    gc.collect()

    before = machine.size()
    shown = json.loads(machine.run([*CACHE, "--json"]))
    assert [(e["kind"], e["name"]) for e in shown["entries"]] == [
        ("checkpoint", RERANKER),
        ("model", RERANKER),
    ]
    assert shown["size"] == pytest.approx(before, abs=1000)
    assert f"Freed {shown['frees'] / 1e6:.0f} MB" in machine.run([*CACHE, "clear"])
    assert 91e6 < before - machine.size() == shown["frees"]
    assert not model.exists()


def exported(role, name):
    folder = folders.cache_path(role, [str(name)])
    folder.mkdir(parents=True)
    (folder / "graph.int8.weights").touch()
    (folder / "rag-model.json").write_text(json.dumps({"role": role, "name": str(name)}))
    return folder


def test_clearing_keeps_what_cannot_be_made_again(request, monkeypatch):
    snapshot_of_reranker, cache = snapshot(RERANKER), request.getfixturevalue("cache")
    (source := cache / "my-checkpoint").mkdir()
    (source / "config.json").write_text("{}")
    (cache / "local" / "node" / "data").mkdir(parents=True)
    (cache / "models" / "mine").mkdir(parents=True)
    kept = [source, cache / "local" / "node" / "data", cache / "models" / "mine"]
    kept += [exported("generator", source), exported("encoder", "some/encoder")]
    (source / "config.json").write_text('{"saved": "again"}')
    needs_torch = exported("generator", "some/chat-model")
    gone = [exported("encoder", FAST.encoder), cache / "models" / "a.partial-killed"]
    gone[-1].mkdir()
    gone.append(exported("reranker", snapshot_of_reranker))

    with monkeypatch.context() as plain:
        plain.setitem(sys.modules, "torch", None)
        reasons = {entry.path: entry.kept for entry in survey(clear=True).entries}
    assert "`export` extra" in reasons[needs_torch]
    assert all(path.exists() for path in [*kept, needs_torch])
    assert not any(path.exists() for path in gone)
    survey(clear=True)
    assert all(path.exists() for path in kept)
    assert not needs_torch.exists()


def test_clearing_offline_keeps_what_came_from_the_hub(machine, request, monkeypatch):
    machine.run(FETCH)
    cache = request.getfixturevalue("cache")
    model = exported("encoder", FAST.encoder)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert survey(clear=True).frees == 0
    assert model.exists()
    assert any(cache.glob("hub/*/snapshots/*/model.safetensors"))


def test_clearing_keeps_what_is_running_or_being_written(cache):
    running, idle = (cache / "local" / f"opensearch-{each.version}" for each in install.RELEASES)
    idle.mkdir(parents=True)
    running.mkdir()
    program = shutil.copy(shutil.which("cat"), running)
    (building := cache / "models" / "a.partial-1").mkdir(parents=True)
    with subprocess.Popen([program], stdin=subprocess.PIPE), FileLock(cache / "models" / "a.lock"):
        survey(clear=True)
    assert (running.exists(), building.exists(), idle.exists()) == (True, True, False)


@pytest.mark.parametrize("other", ["fetched it", "uses it"])
def test_other_programs_weights_stay_and_are_not_counted_as_freed(machine, other, request):
    machine.run(FETCH)
    cache = request.getfixturevalue("cache")
    if other == "fetched it":
        shutil.rmtree(cache / "fetched-1")
    else:
        (hub.repository(RERANKER) / "refs").mkdir()
    weights = next(cache.glob("hub/*/snapshots/*/model.safetensors")).resolve()
    (exported("reranker", RERANKER) / "score.0.weights").hardlink_to(weights)
    found = survey(clear=True)
    assert weights.exists()
    assert found.frees < 1000
    assert 91e6 < found.size < 93e6
