"""Suggesting which fields to attach, from a source's mapping and a sample. Never a permission."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any, Final

from rag_opensearch.errors import ClusterError
from rag_opensearch.formats.acl_fields import looks_like_permission
from rag_opensearch.formats.fields import is_figure, spoken
from rag_opensearch.links import clear_date, web_link
from rag_opensearch.settings import SourceFields
from rag_opensearch.store.cluster import Cluster
from rag_opensearch.store.reads import refresh, search_stored
from rag_opensearch.store.security import is_secured, mapped_fields
from rag_opensearch.store.source.documents import SHUFFLED
from rag_opensearch.store.source.fields import Body
from rag_opensearch.store.source.text import NOT_TEXT, spelt

# Whole documents are fetched, with any vectors and attachments.
_SAMPLE: Final = 50
_MOST_A_ROLE: Final = 12
_PROSE_LENGTH: Final = 40
# In a shorter document, such as a product, the figures are what people ask about.
_RECORD_LENGTH: Final = 1000
_LONGEST_LABEL: Final = 60

# These match a path's words. Where several fields fit a role, the earlier pattern wins.
_TITLES: Final = (r"\btitle$", r"\b(?:headline|subject|heading)$", r"^(?:product |display )?name$")
_LINKS: Final = (
    r"^(?!.*\b(?:image|img|photo|thumb\w*|avatar|icon|logo)\b).*\b(?:ur[li]|\w*link|href|webui)$",
)
_DATES: Final = (
    r"\b(?:last)?(?:updated?|modified|lastmod|edited|revised|version when)\b",
    r"\bpublished\b|^date$",
)
_PROSE: Final = re.compile(r"\b(?:body|contents?|text|description|html|summary|answer|message)$")
_ACCESS: Final = re.compile(
    r"\b(?:acls?|allow\w*|den(?:y|ied)|banned|blocked|permissions?|groups?|roles?|tenants?|owners?"
    r"|audiences?|readers?|public|visib\w+|hidden|draft|deleted|classification|clearance"
    r"|sensitivity|security|org|organi[sz]ation)\b"
)
# As WordPress's `post_status` has them.
_UNPUBLISHED: Final = {"draft", "private", "trash", "trashed", "unpublished", "confidential"}
_SECRET: Final = re.compile(
    r"\b(?:pass(?:word|wd|phrase|port)\w*|pwd|pin|secrets?|tokens?|(?:api)?keys?|credentials?|auth"
    r"|authorization|cookies?|session|salt|hash|ssn|iban|cvv|card|salary|birth\w*|dob|e?mail|phone"
    r"|internal|private|confidential|restricted|cost price|wholesale|margin)\b"
)
_SECRET_VALUE: Final = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE|eyJ[\w-]+\.[\w-]+\.|(?:sk[-_]|gh[ps]_|xox[bp]-|AKIA)[\w-]{16}"
    r"|\$(?:2[aby]|argon2\w*)\$|\w+://[^\s/:]+:[^\s/]+@"
)
# They say nothing, or change so often that the document would always be out of date.
_BOOKKEEPING: Final = re.compile(
    r"\b(?:u?u?ids?|guid|version|count|views|hits|clicks|likes|votes|score|rank|lat|lon|timestamp"
    r"|created|updated|modified|indexed|crawled|synced|seen|accessed|parent|menu order)\b"
)


@dataclass(frozen=True)
class Suggestion:
    """Fields for the roles of `SourceFields`. Who may see the documents is for you to say."""

    source: str
    documents: int
    sampled: int
    fields: dict[str, list[str]]
    """For `text`, `title`, `url`, `updated`, `vector` and `metadata`, where any were found."""
    like_permissions: list[str]
    like_secrets: list[str]
    """Neither these nor `like_permissions` are among the `fields`."""
    secured: bool
    """The cluster has the security plugin, which `source_security` needs."""


@dataclass(frozen=True)
class _Field:
    path: str
    mapping: Mapping[str, Any]
    values: Sequence[Any]

    @cached_property
    def name(self) -> str:
        return spoken(self.path)

    @cached_property
    def texts(self) -> list[str]:
        return [text for value in self.values if (text := spelt(value))]

    @cached_property
    def length(self) -> float:
        return fmean(map(len, self.texts or [""]))

    @property
    def is_prose(self) -> bool:
        if not self.texts:
            return self.mapping.get("type") == "text" and bool(_PROSE.search(self.name))
        has_words = any(" " in text or not text.isascii() for text in self.texts)
        return has_words and (self.length >= _PROSE_LENGTH or bool(_PROSE.search(self.name)))

    @property
    def is_permission(self) -> bool:
        # As a list, since a field may hold one in the documents that were not sampled.
        values = [*self.values, *([] if self.is_prose else [["", ""]])]
        names = {self.path, *self.path.split(".")}
        if _ACCESS.search(self.name) or not _UNPUBLISHED.isdisjoint(map(str.lower, self.texts)):
            return True
        return any(
            looks_like_permission(name, value) for name in names for value in values[-_SAMPLE:]
        )

    @property
    def is_secret(self) -> bool:
        return bool(_SECRET.search(self.name)) or any(map(_SECRET_VALUE.match, self.texts))


def suggest_fields(cluster: Cluster, source: str) -> Suggestion:
    SourceFields(source, text="any", all_public=True)  # Refuses a pattern or a list of names.
    mapping, total, sample = _survey(cluster, source)
    found = _fields(mapping, sample)
    permissions = [each.path for each in found if each.is_permission]
    secrets = [each.path for each in found if each.is_secret and each.path not in permissions]
    usable = [each for each in found if each.path not in (*permissions, *secrets)]
    roles = {
        role: [each.path for each in own[:_MOST_A_ROLE]]
        for role, own in _roles(usable, len(sample))
        if own
    }
    return Suggestion(source, total, len(sample), roles, permissions, secrets, is_secured(cluster))


def _survey(cluster: Cluster, source: str) -> tuple[dict[str, Any], int, list[Body]]:
    """The mapped fields of all its indices, how many documents it has, and some of them."""
    with cluster.translating(f"read the source {source!r}"):
        indices = cluster.client.indices.get(index=source, ignore_unavailable=True)
    if not indices:
        raise ClusterError(f"The source {source!r} does not exist. Check its name.")
    mapping = dict(pair for each in indices.values() for pair in mapped_fields(each["mappings"]))
    windows = (
        each["settings"]["index"].get("max_result_window", _SAMPLE) for each in indices.values()
    )
    body = {"query": SHUFFLED, "size": min(_SAMPLE, *map(int, windows)), "track_total_hits": True}
    refresh(cluster, source)
    hits = search_stored(cluster, source, body)["hits"]
    return mapping, hits["total"]["value"], [hit.get("_source", {}) for hit in hits["hits"]]


def _fields(mapping: Mapping[str, Any], bodies: Sequence[Body]) -> list[_Field]:
    """The stored fields that an option can name, the outermost first."""
    values: dict[str, list[Any]] = defaultdict(list)
    waiting: list[tuple[str, Any]] = [("", body) for body in bodies]
    while waiting:
        path, value = waiting.pop()
        if mapping.get(path, {}).get("type") in NOT_TEXT:
            values[path].append(None)
        elif isinstance(value, list):
            waiting += ((path, each) for each in value)
        elif isinstance(value, dict):
            waiting += ((f"{path}.{key}" if path else key, each) for key, each in value.items())
        elif value is not None:
            values[path].append(value)
    leaves = (path for path, entry in mapping.items() if entry.get("type", "object") != "object")
    found = [
        _Field(path, mapping.get(path, {}), values.get(path, ()))
        for path in sorted({*values, *leaves}, key=lambda path: (path.count("."), path))
        if path.isprintable() and all(path.split(".")) and not {"*", ","} & {*path}
    ]
    # One that no document has is worth naming only if it may hide some later.
    return [each for each in found if each.values or not bodies or each.is_permission]


def _roles(fields: Sequence[_Field], sampled: int) -> Iterator[tuple[str, Sequence[_Field]]]:
    vectors = [each for each in fields if each.mapping.get("type") == "knn_vector"]
    fields = [each for each in fields if each.mapping.get("type") not in NOT_TEXT]
    title = _first(_TITLES, fields)
    url = _first(_LINKS, (each for each in fields if _mostly(map(web_link, each.texts))))
    updated = _first(_DATES, (each for each in fields if _mostly(map(clear_date, each.values))))
    rest = [each for each in fields if each not in (*title, *url, *updated)]
    prose = sorted((each for each in rest if each.is_prose), key=lambda each: each.length)
    plain = [e for e in rest if e.texts and not (e.is_prose or _BOOKKEEPING.search(e.name))]
    # Many numbers in each document are a vector.
    plain = [each for each in plain if len(each.values) <= 8 * sampled]
    is_record = sum(each.length for each in prose) < _RECORD_LENGTH
    figures = [each for each in plain if is_record and all(map(is_figure, each.texts))]
    labels = [
        each
        for each in plain
        if each not in figures
        and each.length <= _LONGEST_LABEL
        and (each.mapping.get("type") == "keyword" or 2 * len({*each.texts}) <= len(each.texts))
    ]
    yield "text", [*_without_copies(prose)[-_MOST_A_ROLE // 2 :], *figures] or title
    yield from (("title", title), ("url", url), ("updated", updated))
    yield "vector", [each for each in vectors if "." not in each.path][:1]
    yield "metadata", labels


def _without_copies(prose: Sequence[_Field]) -> list[_Field]:
    """Of `body` and `body_html`, keep the HTML, which has the headings and tables."""
    rich = {each.name.replace("html", "").strip() for each in prose if "html" in each.name.split()}
    return [
        each
        for each in prose
        if "html" in each.name.split() or re.sub(r" (?:text|plain)$", "", each.name) not in rich
    ]


def _first(patterns: Sequence[str], fields: Iterable[_Field]) -> list[_Field]:
    listed = [*fields]
    return [each for pattern in patterns for each in listed if re.search(pattern, each.name)][:1]


def _mostly(outcomes: Iterable[object]) -> bool:
    listed = [*map(bool, outcomes)]
    return 2 * sum(listed) >= len(listed)
