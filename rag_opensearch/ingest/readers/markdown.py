"""Find a Markdown file's title."""

import re
from itertools import pairwise
from pathlib import Path

import yaml
from markdown_it import MarkdownIt

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.readers.kinds import Options
from rag_opensearch.ingest.readers.outline import Extracted
from rag_opensearch.ingest.readers.plain import read_text
from rag_opensearch.ingest.rows import permission_like

# A title further in than this many characters is not the document's.
_OPENING = 10_000
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
# Found without parsing, so that front matter which is not quite YAML is checked too.
_KEY = re.compile(r"""(?:^|[{,])[ \t"'-]*+([\w.-]++)["' \t]*+:""", re.MULTILINE)


def read(path: Path, options: Options) -> Extracted:
    text = read_text(path, options.encoding)
    return Extracted(text, markdown_title(text))


def markdown_title(text: str) -> str:
    """The front matter's `title`, else the first heading without its markup, else ""."""
    opening = re.sub(r"\r\n?", "\n", text[:_OPENING]).lstrip("\n")
    if front := _FRONT_MATTER.match(opening):
        if permission := permission_like(_KEY.findall(front[1])):
            raise InputError(
                f"The front matter has `{permission}`, which would not be enforced. "
                "Remove or rename it, and pass --allow or --deny."
            )
        return _declared_title(front[1]) or _first_heading(opening[front.end() :])
    return _first_heading(opening)


def _declared_title(front_matter: str) -> str:
    try:
        # This loader builds only strings, lists and dicts, so `title: 1984` stays text.
        fields = yaml.load(front_matter, Loader=yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return ""
    pairs = fields.items() if isinstance(fields, dict) else ()
    title = next((value for key, value in pairs if key.lower() == "title"), "")
    return " ".join(title.split()) if isinstance(title, str) else ""


def _first_heading(markdown: str) -> str:
    for token, content in pairwise(MarkdownIt().parse(markdown)):
        if token.type == "heading_open":
            parts = (part for part in content.children or () if part.type != "html_inline")
            words = (" " if part.type.endswith("break") else part.content for part in parts)
            return " ".join("".join(words).split())
    return ""
