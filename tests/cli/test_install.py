"""The plain install as users get it: in a new environment, with the newest libraries."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

import httpx
import pytest
from uv import find_uv_bin

from rag_opensearch.local import LocalNode
from tests.support.llama_server import MODEL as CHAT_MODEL

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
UV = Path(find_uv_bin())
# The command line, with an index of its own for the demo, as other runs may share the node.
WITH_OWN_INDEX = """
import sys
from rag_opensearch import cli
from rag_opensearch.cli import demo
demo.INDEX = sys.argv.pop(1)
cli.main()
"""
# The command line, with a node of its own in place of the developer's.
WITH_OWN_NODE = """
import sys
from rag_opensearch import cli, local
own = local.LocalNode(sys.argv.pop(1))
local.node._default_node = lambda: own
cli.main()
"""


def environment(**more):
    """Without a way to the checkout, and with uv on the path."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return kept | {"PATH": f"{os.environ['PATH']}{os.pathsep}{UV.parent}"} | more


def run(*command, status=0, **options):
    """Return the standard output, or after a failure the standard error."""
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


@dataclass
class Installed:
    folder: Path
    cache: Path

    @property
    def python(self):
        return self.folder / "bin" / "python"

    def __call__(self, *command, status=0):
        variables = environment(RAG_OPENSEARCH_CACHE=str(self.cache))
        return run(*command, status=status, cwd=self.folder, env=variables)

    def refusal(self, *words):
        return self(self.folder / "bin" / "rag-opensearch", *words, status=1)


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    """Holds the wheel and the source distribution, and a cache that starts empty."""
    folder = tmp_path_factory.mktemp("install")
    # By way of the source distribution, so that a file missing from either one is noticed.
    run(UV, "build", "--python", sys.executable, "--out-dir", folder / "dist", ROOT)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def from_wheel(work):
    """Installed by pip."""
    installed = Installed(work / "from wheel", work / "cache")
    run(sys.executable, "-m", "venv", installed.folder)
    installed(installed.python, "-m", "pip", "install", *work.glob("dist/*.whl"))
    return installed


@pytest.fixture(scope="module")
def from_git(work):
    """Installed by uv, which leaves pip out. A new repository has the uncommitted changes too."""
    shutil.unpack_archive(*work.glob("dist/*.tar.gz"), work / "git")
    (clone,) = (work / "git").iterdir()
    git = ["git", "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for words in ("init", "add --all", "commit --no-gpg-sign --no-verify --message=Start"):
        run(*git, *words.split())
    installed = Installed(work / "from git", work / "cache")
    run(UV, "venv", "--python", sys.executable, installed.folder)
    installed(UV, "pip", "install", "--python", installed.python, f"git+{clone.as_uri()}")
    return installed


@pytest.fixture(params=["from_wheel", "from_git"])
def installed(request):
    return request.getfixturevalue(request.param)


def test_it_has_no_torch_and_weighs_under_700_mb(installed):
    names = {path.name for path in installed.folder.glob("lib/*/site-packages/*")}
    assert "onnxruntime" in names
    assert not names & {"torch", "transformers", "optimum", "nvidia"}
    assert sum(path.lstat().st_size for path in installed.folder.rglob("*")) < 700e6


def test_every_module_imports_unless_it_belongs_to_an_extra(from_git):
    (site,) = from_git.folder.glob("lib/*/site-packages")
    names = [path.relative_to(site).with_suffix("") for path in site.glob("rag_opensearch/**/*.py")]
    left_out = {"export", "ocr", "torch", "haystack", "langchain", "__init__", "__main__"}
    modules = [".".join(name.parts) for name in names if not left_out & set(name.parts)]
    from_git(from_git.python, "-c", f"import {', '.join(modules)}")


def test_the_demo_answers_one_user_and_declines_the_other(installed, opensearch_url, index_name):
    words = [index_name, "demo", "--url", opensearch_url, "--json"]
    printed = json.loads(installed(installed.python, "-c", WITH_OWN_INDEX, *words))
    allowed, refused = (each["answer"] for each in printed["answers"])
    assert "9,000" in allowed["text"]
    assert allowed["citations"][0]["doc_id"] == "pay"
    assert (refused["abstained"], refused["citations"]) == (True, [])


def remedy(message):
    return shlex.split(message.rpartition("Run: ")[2])


def test_training_and_exporting_give_commands_that_bring_torch(installed, tmp_path):
    rows, out = tmp_path / "absent.jsonl", tmp_path / "out"
    training = installed.refusal("train", rows, "--out", out, "--unrestricted")
    exporting = installed.refusal("export", "--out", out, "--generator", CHAT_MODEL)
    for message, extra in [(training, "train"), (exporting, "export")]:
        assert f"needs the `{extra}` extra" in message
        assert "Traceback" not in message
        # By uv, as pip's dry run would download the gigabytes.
        command = [UV, "pip", "install", "--dry-run", "--python", installed.python]
        plan = subprocess.run([*command, remedy(message)[-1]], capture_output=True, text=True)
        assert "+ torch==" in plan.stderr
        assert ("+ peft==" in plan.stderr) == (extra == "train")


def test_the_command_for_an_extra_works_as_it_is_printed(installed):
    program = [installed.python, "-c", "import rag_opensearch.integrations.langchain"]
    installed(*remedy(installed(*program, status=1)))
    installed(*program)


@pytest.fixture
def node():
    with tempfile.TemporaryDirectory(prefix="rag-opensearch-test-") as folder:
        Path(folder).chmod(0o755)
        node = LocalNode(folder)
        yield node
        node.stop()


def test_demo_serve_prints_a_curl_command_and_a_page_that_both_answer(from_wheel, node):
    words = ["demo", "--serve", "--port", "0", "--json", "--generator", "google/flan-t5-small"]
    command = [from_wheel.python, "-c", WITH_OWN_NODE, node.folder, *words]
    # The usual cache, which has OpenSearch itself.
    options = {"cwd": from_wheel.folder, "env": environment(), "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, **options) as demo:
        try:
            printed = json.loads("".join(takewhile("}\n".__ne__, demo.stdout)) + "}")
            _curl, url, _, _, _, body = shlex.split(printed["curl"])
            search = httpx.post(url, json=json.loads(body), timeout=60).json()
            with httpx.Client(base_url=printed["page"], timeout=60) as client:
                page, choices = client.get("").text, client.get("v1/page").json()
                recruiter, intern = (
                    client.post(
                        "v1/ask",
                        json={"question": choices["questions"][0]},
                        headers={"X-Rag-Principal": json.dumps(user)},
                    ).json()
                    for user in choices["users"][:2]
                )
        finally:
            demo.terminate()
    assert url.startswith(f"{printed['url']}/")
    assert demo.returncode == -signal.SIGTERM
    cited = search["ext"]["rag"]["citations"][0]
    assert (cited["doc_id"], cited["field"]) == (search["hits"]["hits"][0]["_id"], "body")
    assert cited["quote"] == "Parental leave lasts 20 weeks on full pay."
    assert "<form" in page
    assert (recruiter["text"], intern["text"]) == ("9,000 euros", None)
