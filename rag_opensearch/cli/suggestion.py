"""What `attach --dry-run` suggests, as a command that runs once its permissions are chosen."""

import shlex
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Final

if TYPE_CHECKING:
    from rag_opensearch.store.source.suggestions import Suggestion

_CHOICES: Final = """\
It will not run until you say who may see the documents. Add one of:
  --allow-groups-field FIELD   or --allow-users-field, --allow-field or --public-field,
                               with any --deny-groups-field, --deny-users-field or --tenant-field
  --source-security            the cluster's own roles decide{unavailable}
  --public                     everyone may see every document"""
_VECTORS: Final = (
    "--vector-field needs the --encoder that made those vectors. Without it, passages are encoded."
)


def command(found: "Suggestion", index: str, given: Mapping[str, Any]) -> str:
    """`given` holds the field options by name. They stand, and suggestions fill the others."""
    words = ["rag-opensearch", "attach", found.source, "--index", index]
    return shlex.join([*words, *_words(given), *_words(_further(found, given))])


def in_full(found: "Suggestion", line: str, given: Mapping[str, Any], is_chosen: bool) -> str:
    sections = [
        f"{found.source}: {found.documents:,} documents. From the mapping and a sample of "
        f"{found.sampled}, try this, with any other options that you passed:",
        line,
    ]
    if not (given["text_field"] or "text" in found.fields):
        sections.append("No field looks like text. Name one with --text-field.")
    if not is_chosen:
        unavailable = "" if found.secured else " (it has no security plugin now)"
        sections.append(_CHOICES.format(unavailable=unavailable))
    notes = [*_notes(found, given), "Keep --dry-run on it to see a sample, the time and the size."]
    return "\n\n".join([*sections, "\n".join(notes), "Nothing was created."])


def in_brief(found: "Suggestion", given: Mapping[str, Any]) -> str:
    """What a command that is complete may still lack."""
    further = shlex.join(_words(_further(found, given)))
    lines = [f"You could add: {further}"] * bool(further)
    return "\n".join([*lines, *_notes(found, given)])


def _further(found: "Suggestion", given: Mapping[str, Any]) -> dict[str, list[str]]:
    named = {*_words(given)}
    return {
        f"{role}_field": [path for path in paths if path not in named]
        for role, paths in found.fields.items()
        if not given[f"{role}_field"]
    }


def _notes(found: "Suggestion", given: Mapping[str, Any]) -> Iterator[str]:
    named = {*_words(given)}
    for lead, paths in (
        ("These look like permissions, and hold only if you name them", found.like_permissions),
        ("These may be secret or personal, and are left out", found.like_secrets),
    ):
        if unnamed := [path for path in paths if path not in named]:
            yield f"{lead}: {shlex.join(unnamed)}"
    if _further(found, given).get("vector_field"):
        yield _VECTORS


def _words(options: Mapping[str, Any]) -> Iterator[str]:
    for name, given in options.items():
        for value in filter(None, given if isinstance(given, list) else [given]):
            yield f"--{name.replace('_', '-')}"
            yield from () if value is True else [value]
