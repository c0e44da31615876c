"""The names that the docs of release 0.1.0 show. Nothing else is pinned here, or imported.

The attributes of results are checked on real ones, in `test_examples.py`.
"""

import inspect
import subprocess
import sys
from functools import reduce
from importlib import import_module

import pytest
from typer.main import get_command
from typer.testing import CliRunner

import rag_opensearch
from rag_opensearch import errors
from rag_opensearch.cli import app

EXPORTS = {
    "rag_opensearch": """UNRESTRICTED Acl Answer Chunking Citation Columns Connection Decoding
        Document EncodedDocument Endpoint Hit IndexSettings IngestError IngestReport Limits Place
        Principal Rag RagError Slice SourceFields Turn Verdict WrittenQuestion read_documents""",
    "rag_opensearch.evaluation": """BASELINES MODES Estimate Gate Question Report calibrate
        check_destination evaluate read_questions write_html write_json""",
    "rag_opensearch.training": "Training read_examples train",
    "rag_opensearch.local": "LocalNode PluginLink plugin_link start status stop",
}

# As Python writes them. A name before `/` is free to change, and so is a default of `...`.
READING = "retrieval=..., filter=..."
ASKING = f"mode=..., k=5, {READING}, decoding=..., second_hop=False"
FILES = "rules=..., columns=..., exclude=..., limits=..., encoding=..."
CALLS = {
    "rag_opensearch": {
        "Rag": """index="rag", *, url=..., connection=..., encoder=..., query_encoder=...,
            reranker=..., generator=..., models=..., profile=..., share_with=..., endpoint=...,
            precision=..., device=..., threads=..., chunking=..., index_settings=..., notify=...""",
        "Rag.ingest": "documents, *, progress=..., part=...",
        "Rag.ingest_files": f"paths, acl=..., *, {FILES}, prune=False, part=...",
        "Rag.import_vectors": "paths, acl=..., *, part=...",
        "Rag.attach": "fields, *, part=...",
        "Rag.preview": "fields",
        "Rag.sync": "*, full=False",
        "Rag.follow": "stop, *, interval=5, synced=...",
        "Rag.lag": "",
        "Rag.reindex": """*, encoder=..., chunking=..., index_settings=..., questions=...,
            swap=True, force=False, part=...""",
        "Rag.rollback": "",
        "Rag.discard_spares": "",
        "Rag.swap_to": "other",
        "Rag.prepare_for_swap": "",
        "Rag.set_calibration": "calibration",
        "Rag.write_questions": "who, count",
        "Rag.model_names": "",
        "Rag.doctor": "*, fix=False, progress=...",
        "Rag.search": f"question, who, *, k=10, {READING}",
        "Rag.ask": f"question, who, *, {ASKING}, history=...",
        "Rag.ask_many": f"questions, who, *, {ASKING}",
        "Rag.retrieve": f"question, who, *, k=5, {READING}, history=..., second_hop=False",
        "Rag.answer": "retrieved, *, mode=..., decoding=...",
        "Rag.verify": f"claim, who, *, k=5, {READING}",
        "Rag.judge": "retrieved",
        "Rag.question_for": f"answer, who, *, mode=..., k=5, {READING}, decoding=...",
        "Rag.text": "doc_id, who",
        "Rag.rank": "question, results, *, k=5",
        "Rag.settle": "batch",
        "Rag.encode": "question, fingerprint",
        "Rag.set_acl": "id, /, acl",
        "Rag.acl": "id, /",
        "Rag.explain": "id, /, who",
        "Rag.delete": "id, /",
        "Rag.drop": "",
        "Rag.status": "who",
        "Rag.export": "folder, /",
        "Rag.load": "*, encoder=True",
        "Rag.close": "",
        "Acl": "*, allow=..., deny=..., public=False, tenant=None",
        "Principal": "user, groups=..., *, tenant=None",
        "Document": "id, text, *, title=..., metadata=..., acl=..., places=...",
        "EncodedDocument": "id, text, *, vector, title=..., metadata=..., acl=...",
        "Turn": "question, answer=None",
        "Chunking": 'unit="sentences", size=256',
        "IndexSettings": "*, shards=..., replicas=..., engine=..., quantisation=...",
        "Slice": "number, count, /",
        "Limits": """*, megabytes=200, unpacked_megabytes=1000, pages=10_000, seconds=300,
            memory_megabytes=4000""",
        "Columns": """*, id=..., text=..., title=..., metadata=..., allow_users=...,
            allow_groups=..., public=..., deny_users=..., deny_groups=..., tenant=...""",
        "Connection": """*, username=..., password=..., ca_file=..., client_cert=...,
            client_key=..., aws_region=..., timeout=60""",
        "Decoding": """*, beams=..., max_tokens=..., rescoring="thorough", stop_early=True,
            prior_mass=0.95, abstain=True, calibrated=True, threshold=None, length=...""",
        "Endpoint": """url, model, *, api_key=..., timeout=60, ca_file=..., concurrency=4,
            logprobs=True, prefill=False""",
        "SourceFields": """source, /, *, text, title=..., metadata=..., allow_groups=...,
            allow_users=..., deny_groups=..., deny_users=..., allow=..., deny=..., public=...,
            tenant=..., all_public=False""",
        "read_documents": f"paths, acl=..., *, {FILES}",
    },
    "rag_opensearch.evaluation": {
        "evaluate": "rag, questions, who, /, *, methods=..., gate=..., second_hop=False",
        "calibrate": "rag, questions, who, /, *, error_rate=...",
        "Gate": "*, minimum=..., maximum=..., against=..., tolerance=0",
        "Gate.apply": "report",
        "Question": "text, answers, gold=..., *, reader=..., forbidden=...",
        "Estimate": "value, low, high, n",
        "check_destination": "path",
    },
    "rag_opensearch.training": {
        "train": """rag, examples, who, out, options=..., /, *, validation=..., filter=...,
            restart=False, progress=...""",
        "Training": """*, learn=..., objective="marginal", mode="sequence", retrieval=...,
            candidates=20, k=5, lora=None, epochs=3, batch_size=4, encoder_rate=...,
            generator_rate=..., validation=0.1, patience=2, hide=0.25, bf16=False, seed=0""",
    },
    "rag_opensearch.local": {
        "start": "*, plugin=...",
        "status": "",
        "stop": "",
        "LocalNode": "folder, *, version=...",
        "LocalNode.status": "",
        "LocalNode.stop": "",
        "LocalNode.plugin_link": "",
    },
}

ERRORS = {
    "RagError": """InputError NotFoundError IncompatibleIndexError RegressionError ConflictError
        ClusterError LocalNodeError ModelError""",
    "ModelError": "UnsuitedGeneratorError RestrictedGeneratorError EndpointError",
}

MODELS = """--url --encoder --query-encoder --reranker --generator --models --share-with --profile
    --precision --device --threads --endpoint --endpoint-model --endpoint-timeout
    --endpoint-ca-file --endpoint-concurrency --no-endpoint-logprobs --endpoint-prefill"""
INDEX = f"{MODELS} --index --json"
WHO = "--user --group --tenant"
READ = f"{INDEX} {WHO} --unrestricted -k --retrieval --filter"
DECODE = """--mode --length --second-hop --beams --max-tokens --rescoring --prior-mass
    --no-stop-early --no-abstain --threshold --no-calibration"""
BUILD = f"{INDEX} --chunks --chunk-size --shards --replicas --engine --quantisation --slice"
ACL = "--public --allow --deny --tenant"
COMMANDS = {
    "demo": f"{MODELS} --json --serve --port",
    "ingest": f"""{BUILD} {ACL} --encoding --rules --exclude --prune --id-column --text-column
        --title-column --metadata-column --allow-users-column --allow-groups-column
        --deny-users-column --deny-groups-column --public-column --tenant-column --max-megabytes
        --max-unpacked-megabytes --max-pages --max-seconds --max-memory-megabytes""",
    "import": f"{BUILD} {ACL} --limit --no-verify",
    "search": READ,
    "ask": f"{READ} {DECODE} --after --answered",
    "verify": READ,
    "write-question": f"{READ} --mode --beams",
    "text": f"{INDEX} {WHO} --unrestricted",
    "status": f"{INDEX} {WHO}",
    "attach": f"""{BUILD} --dry-run --allow-unknown --text-field --title-field --metadata-field
        --allow-groups-field --allow-users-field --deny-groups-field --deny-users-field
        --allow-field --deny-field --public-field --tenant-field --require-tenant --public""",
    "sync": f"{INDEX} --follow --interval --full --allow-unknown --slice",
    "reindex": f"{BUILD} --questions --no-swap --force --rollback --discard",
    "swap": f"{INDEX} --to",
    "doctor": f"{INDEX} --fix",
    "acl set": f"{INDEX} {ACL} --nobody",
    "acl explain": f"{INDEX} {WHO}",
    "delete": INDEX,
    "drop": f"{INDEX} --yes",
    "export": f"{INDEX} --out",
    "eval": f"{READ} {DECODE} --baselines --limit --html --min --max --against --tolerance",
    "calibrate": f"{INDEX} {WHO} --unrestricted --error-rate --hide --limit --dry-run --reset",
    "train": f"""{READ} --out --learn --objective --mode --candidates --lora --epochs --batch-size
        --encoder-rate --generator-rate --validation --patience --hide --bf16 --seed
        --validation-file --limit --restart""",
    "serve": f"{MODELS} --index --host --port --tls-cert --tls-key --audit-log",
    "mcp": f"{MODELS} --index {WHO} --filter --retrieval --audit-log",
    "plugin build": "--out --opensearch --json",
    "pipeline install": "--name --url --field --title-field --json",
    "local start": "--plugin --service-url --json",
    "local status": "--json",
    "local stop": "--json",
}


@pytest.mark.parametrize("module", EXPORTS)
def test_a_package_exports_its_names(module):
    package = import_module(module)
    exported = {name for name in package.__all__ if hasattr(package, name)}
    assert set(EXPORTS[module].split()) <= exported


@pytest.mark.parametrize(("module", "name"), [(m, name) for m in CALLS for name in CALLS[m]])
def test_a_call_takes_its_arguments(module, name):
    shown = inspect.signature(eval(f"(lambda {CALLS[module][name]}: None)")).parameters.values()
    actual = inspect.signature(reduce(getattr, name.split("."), import_module(module)))
    own = ["self"] if "." in name else []
    placed = [each for each in shown if each.kind is not each.KEYWORD_ONLY]
    unnamed = [each.name for each in placed if each.kind is each.POSITIONAL_ONLY]
    named = [each for each in shown if each.name not in unnamed]
    keywords = {each.name: each.name for each in named}

    actual.bind(*own, *unnamed, **keywords)
    by_place = actual.bind_partial(*own, *(each.name for each in placed)).arguments
    assert all(by_place.get(each.name) == each.name for each in placed if each in named)
    for each in named:
        default = actual.parameters[each.name].default
        if each.default is ...:
            assert default is not each.empty, each.name
        elif each.default is not each.empty:
            assert default == each.default, each.name


@pytest.mark.parametrize(
    ("base", "name"), [(base, name) for base in ERRORS for name in ERRORS[base].split()]
)
def test_an_error_keeps_its_base(base, name):
    assert issubclass(getattr(errors, name), getattr(errors, base))
    assert issubclass(getattr(errors, name), rag_opensearch.RagError)


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_its_options(name):
    command = reduce(lambda group, word: group.commands[word], name.split(), get_command(app))
    options = {flag for each in command.params for flag in each.opts + each.secondary_opts}
    assert set(COMMANDS[name].split()) - options == set()


@pytest.mark.parametrize(
    "name",
    [
        *("API_KEY", "WRITE_KEY", "PLUGIN_SECRET", "JWT_SECRET", "JWKS_URL", "MAX_K", "WORKERS"),
        *("REQUESTS_PER_MINUTE", "QUEUE_SIZE", "BATCH_SIZE", "DRAIN_SECONDS"),
    ],
)
def test_serve_reads_its_variable(name):
    """If it were ignored, `serve` would stop for want of credentials, with another message."""
    bad = CliRunner().invoke(app, ["serve"], env={f"RAG_OPENSEARCH_{name}": "unfit"})
    unset = CliRunner().invoke(app, ["serve"])
    assert (bad.exit_code, unset.exit_code) == (1, 1)
    assert f"RAG_OPENSEARCH_{name}" in bad.stderr
    assert bad.stderr != unset.stderr


@pytest.mark.parametrize(
    ("module", "option", "printed"),
    [
        ("rag_opensearch", "--help", "write-question"),
        ("rag_opensearch.local.maven", "--version", "Java version: 21"),
    ],
)
def test_a_module_runs(module, option, printed):
    done = subprocess.run([sys.executable, "-m", module, option], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert printed in done.stdout
