"""reStructuredText, with Sphinx's roles and directives. docutils turns it into HTML."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from textwrap import dedent
from typing import Any, Final

from docutils import nodes
from docutils.core import publish_parts
from docutils.parsers import rst
from docutils.parsers.rst import directives, roles
from docutils.statemachine import StringList

from rag_opensearch.formats.acl_fields import refuse_front_matter, refuse_keys
from rag_opensearch.formats.html import read_page
from rag_opensearch.formats.options import Options
from rag_opensearch.formats.parsed import Extracted, hidden_notices, unread_notices
from rag_opensearch.formats.stated import declared_in
from rag_opensearch.formats.text import decode
from rag_opensearch.settings import MAX_DOCUMENT_LENGTH

_SETTINGS: Final = {
    # Nothing but the file itself is opened.
    "_disable_config": True, "file_insertion_enabled": False, "raw_enabled": False,
    "embed_stylesheet": False,
    # No fault stops the reading, or is written into the text.
    "halt_level": 5, "report_level": 5, "line_length_limit": MAX_DOCUMENT_LENGTH,
    "doctitle_xform": False, "docinfo_xform": False, "initial_header_level": 1,
}  # fmt: skip
_DIRECTIVE_NAME: Final = re.compile(r"[.|] +(\w[\w.:+-]*?) ?::")
_ROLE_NAME: Final = re.compile(r"(?<!\w):(\w[\w.:+-]{0,80}):(?=`)|`:(\w[\w.:+-]{0,80}):")
_OPTION: Final = re.compile(r"^:([\w-]+):(?!\S)(.*(?:\n +\S.*)*)\n?", re.MULTILINE)
_TITLED: Final = re.compile(r"(.+?)\s*<[^<>]*>", re.DOTALL)

# The directives and roles that are left to docutils. It refuses Sphinx's options on the others.
_STANDARD: Final = ("csv-table", "list-table", "replace", "table", "unicode")
_STANDARD_ROLES: Final = ("sub", "subscript", "sup", "superscript")
_SILENT: Final = re.compile(
    "contents|currentmodule|default-(role|domain)|footer|header|highlight(lang)?|image|index|meta"
    "|module|program|role|sectnum|tabularcolumns|target-notes|title"
)
_HIDDEN: Final = re.compile("comment|ifconfig|test(setup|cleanup)|todo")
_INCLUDING: Final = re.compile(r"\w*include|auto\w+|raw")
_CODE: Final = re.compile("code(-block)?|sourcecode|doctest|test(code|output)|ipython|math|plot")
# What follows these names is a setting, not text.
_SETTING: Final = re.compile("container|figure|grid|only|rst-class|cssclass|code.*|sourcecode")
_NOTES: Final = ("attention", "caution", "danger", "error", "hint", "important", "note", "tip")
_LABELS: Final = {
    **{name: f"{name.title()}:" for name in (*_NOTES, "warning")},
    "seealso": "See also:",
    "versionadded": "Added in version",
    "versionchanged": "Changed in version",
    "versionremoved": "Removed in version",
    "deprecated": "Deprecated since version",
}


@dataclass
class _Found:
    """What a file has besides its text."""

    hidden: Counter[str] = field(default_factory=Counter)
    unread: Counter[str] = field(default_factory=Counter)
    fields: list[tuple[str, str]] = field(default_factory=list)


def parse(path: Path, options: Options) -> Extracted:
    decoded, found = decode(path.read_bytes(), options.encoding), _Found()
    refuse_front_matter(text := decoded.text)
    # docutils has no hook for unknown names, and would drop their text.
    for name in {*map(str.lower, _DIRECTIVE_NAME.findall(text))} - {*_STANDARD}:
        directives.register_directive(name, _Directive)
    for name in {"".join(each).lower() for each in _ROLE_NAME.findall(text)} - {*_STANDARD_ROLES}:
        roles.register_local_role(name, _role)
    settings = _SETTINGS | {"found": found}
    parts = publish_parts(text, parser=_Parser(), writer="html5", settings_overrides=settings)
    remedy = "Remove the field or rename it, and pass --allow or --deny."
    refuse_keys([{name: value} for name, value in found.fields], remedy)
    notices = (*hidden_notices(found.hidden), *unread_notices(found.unread))
    page = read_page(parts["html_body"], has_site=False)
    return decoded.noted(replace(page, notices=notices, declared=declared_in(dict(found.fields))))


class _Parser(rst.Parser):  # type: ignore[misc]
    def parse(self, text: str, document: Any) -> None:
        super().parse(text, document)
        found: _Found = document.settings.found
        for comment in [*document.findall(nodes.comment)]:
            found.hidden["comment"] += bool(comment.children)
            comment.parent.remove(comment)
        for fault in [*document.findall(nodes.system_message)]:
            # An error holds the lines that it displaced, such as a table with a ragged edge.
            if lost := fault.next_node(nodes.literal_block):
                if lost.astext().startswith(".. "):
                    found.unread["directive"] += 1
                elif fault["level"] > document.reporter.WARNING_LEVEL:
                    fault.replace_self(lost)
        for node in takewhile(_is_opening, document.findall(nodes.Element)):
            if isinstance(node, nodes.field):
                found.fields.append((node[0].astext(), node[1].astext()))


def _is_opening(node: Any) -> bool:
    """False from the first paragraph of running text on."""
    is_running = isinstance(node.parent, nodes.section) and isinstance(node, nodes.paragraph)
    return not (is_running and node.astext().strip())


class _Directive(rst.Directive):  # type: ignore[misc]
    """Any directive, as the text that it shows."""

    has_content = True

    def run(self) -> list[Any]:
        name = self.name.lower().removeprefix("py:")
        found: _Found = self.state.document.settings.found
        first, _, rest = self.block_text.partition("\n")
        head = first.partition("::")[2].strip()
        opening, gap, body = f"\n{dedent(rest)}".partition("\n\n")
        options = {key: value.strip() for key, value in _OPTION.findall(opening)}
        body = _OPTION.sub("", opening).rstrip() + gap + body
        shown = nodes.container()
        if name == "meta":
            found.fields += options.items()
        if _SILENT.fullmatch(name):
            return [nodes.inline()]  # A substitution may not be empty.
        if (
            _HIDDEN.fullmatch(name)
            or options.keys() & {"hide", "hidden"}
            or (
                name == "only" and not re.match(r"(\w+ or )*html( or \w+)*$|not (latex|man)$", head)
            )
        ):
            found.hidden["directive"] += 1
            return []
        if _INCLUDING.fullmatch(name):
            found.unread["raw block" if name == "raw" else "include"] += 1
            if not name.startswith("auto"):  # That has text of its own too.
                return []
        head = "" if _SETTING.fullmatch(name) else head
        if caption := options.get("caption"):
            shown += nodes.paragraph("", "", *self.state.inline_text(caption, self.lineno)[0])
        if _CODE.fullmatch(name):
            return [shown, nodes.literal_block(text=head + body)]
        if name == "toctree":
            return [shown, nodes.literal_block(text="\n".join(map(_title, body.split("\n"))))]
        if label := _LABELS.get(name):
            head = f"{label} {head}"
        if label and label.endswith(":"):
            body = head + body  # A note's first line runs on into the next.
        else:
            shown += nodes.paragraph("", "", *self.state.inline_text(head, self.lineno)[0])
        self.state.nested_parse(StringList(body.split("\n"), ""), self.content_offset, shown)
        return [shown]


def _role(name: str, _: str, text: str, line: int, inliner: Any, *more: Any) -> tuple[Any, Any]:
    """Any role, as the text that it shows."""
    name, found = name.lower(), inliner.document.settings.found
    if name in ("del", "s", "strike", "strikethrough"):
        found.hidden["struck-out passage"] += 1
        return [], []
    if name.startswith("raw"):
        found.unread["raw block"] += 1
        return [], []
    text = nodes.unescape(text, restore_backslashes=name in ("code", "math"))
    if name in ("pep", "rfc") and text[0].isdigit():
        text = f"{name.upper()} {text}"
    elif name not in ("code", "command", "emphasis", "kbd", "literal", "math", "samp", "strong"):
        text = _title(text.removeprefix("!"))
        text = re.sub(r"^~(?:\w*\.)*(?=[^\W\d])", "", text)  # `~a.b.c` shows `c`.
    return [nodes.Text(text)], []


def _title(reference: str) -> str:
    """`Leave` of `Leave <hr/leave>`."""
    return titled[1] if (titled := _TITLED.fullmatch(reference)) else reference
