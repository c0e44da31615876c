"""The command line, and its table of commands. A function's docstring is its command's help.

Commands import the library only when they run, so that `--help` is quick.
"""

from collections.abc import Callable, Mapping

import typer

from rag_opensearch.cli import (
    cache,
    demo,
    documents,
    feedback,
    node,
    operate,
    quality,
    query,
    serve,
)
from rag_opensearch.cli.terminal import command


def _group(summary: str, commands: Mapping[str, Callable[..., None]]) -> typer.Typer:
    group = typer.Typer(
        help=summary,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name, function in commands.items():
        group.command(name)(command(function))
    return group


app = _group(
    "Answer questions from OpenSearch, with permissions and citations.",
    {
        "demo": demo.demo,
        "ingest": documents.ingest,
        "import": documents.import_vectors,
        "search": query.search,
        "ask": query.ask,
        "verify": query.verify,
        "write-question": query.write_question,
        "text": query.text,
        "status": query.status,
        "doctor": operate.doctor,
        "attach": operate.attach,
        "sync": operate.sync,
        "reindex": operate.reindex,
        "swap": operate.swap,
        "delete": documents.delete,
        "drop": documents.drop,
        "export": quality.export,
        "eval": quality.evaluate,
        "calibrate": quality.calibrate,
        "train": quality.train,
        "serve": serve.serve,
        "mcp": serve.mcp,
    },
)
app.add_typer(
    _group(
        "Change or explain who may see a document.",
        {"set": documents.set_acl, "lift": documents.lift, "explain": documents.explain},
    ),
    name="acl",
)
app.add_typer(
    _group(
        "See what users marked as wrong, and what went unanswered.",
        {"report": feedback.report, "export": feedback.export, "purge": feedback.purge},
    ),
    name="feedback",
)
app.add_typer(
    _group(
        "Run OpenSearch on this machine.",
        {"start": node.start, "stop": node.stop, "status": node.status},
    ),
    name="local",
)
app.add_typer(
    _group("Set up answers inside `_search`.", {"install": node.install_pipeline}), name="pipeline"
)
app.add_typer(_group("Build the OpenSearch plugin.", {"build": node.build_plugin}), name="plugin")
_cache = _group("Show or clear the models and programs on this machine.", {"clear": cache.clear})
_cache.callback(invoke_without_command=True)(command(cache.describe))
app.add_typer(_cache, name="cache", no_args_is_help=False)


def main() -> None:
    app(prog_name="rag-opensearch")
