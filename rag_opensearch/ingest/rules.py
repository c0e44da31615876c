"""Permissions by folder, from a file of path patterns. Any doubt refuses the rules."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Final

import yaml

from rag_opensearch.errors import InputError
from rag_opensearch.ingest.jsonl import describe, fold_keys, unreadable
from rag_opensearch.ingest.rows import acl_from_json
from rag_opensearch.types import Acl, Notify

MAX_BYTES: Final = 5_000_000
_WILDCARDS: Final = {"*": "[^/]*", "?": "[^/]"}
_KEYS: Final = ("path", "allow", "deny", "public")
_TRUTH: Final = {"true": True, "yes": True, "false": False, "no": False}
_EXAMPLE: Final = "Write `rules:` and under it entries such as `- {path: hr, allow: [group:hr]}`."


@dataclass(frozen=True)
class Rule:
    number: int
    pattern: str
    matcher: re.Pattern[str]
    acl: Acl

    def __str__(self) -> str:
        return f"Rule {self.number} ({self.pattern!r})"


class Rules:
    """The first rule that matches a file, or a folder above it, gives its ACL."""

    def __init__(self, path: str | Path) -> None:
        self.file = Path(path).resolve()
        try:
            fields = _load(self.file)
            self.root = (self.file.parent / fields.get("root", ".")).resolve()
            self._rules = [_rule(number, row) for number, row in enumerate(fields["rules"], 1)]
            for rule in self._rules:
                self._check_folder(rule)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except OSError as error:
            raise InputError(str(unreadable(Path(path), error))) from None

    def acl_of(self, file: Path) -> Acl:
        """`file` is absolute. A link must not show its target to other readers than its own."""
        if not (matching := self._matching(file)):
            raise InputError(
                f"No rule matches it. Add one; patterns start from {self.root}, "
                "unless `root` names another folder."
            )
        acl, target = matching[0].acl, file.resolve()
        if target != file and [rule.acl for rule in self._matching(target)[:1]] != [acl]:
            raise InputError("It is a link to a file that has other permissions. Remove the link.")
        return acl

    def closes(self, file: Path) -> bool:
        """Whether its rule lets nobody in."""
        return any(not (rule.acl.allow or rule.acl.public) for rule in self._matching(file)[:1])

    def check_order(self, files: Iterable[Path], notify: Notify) -> None:
        """A broad rule above a narrow one would hand out what the narrow one protects."""
        used: set[int] = set()
        hidden: dict[int, Rule] = {}
        for file in files:
            for rule in (matching := self._matching(file)):
                hidden.setdefault(rule.number, matching[0])
            used.update(rule.number for rule in matching[:1])
        for rule in self._rules:
            if rule.number not in hidden and not _WILDCARDS.keys().isdisjoint(rule.pattern):
                notify(
                    f"{rule} matches no file here. `*` stays in one folder, and `**/` enters all."
                )
        for number in hidden.keys() - used:
            rule, above = self._rules[number - 1], hidden[number]
            # In a run over part of the folder, a broad rule may rightly have nothing left.
            if not rule.matcher.match(_folded(above.pattern.strip("/")) + "/"):
                raise InputError(
                    f"{self.file}: {rule} never applies, as rule {above.number} takes its files "
                    "first. Put the narrower rule above the broader."
                )

    def _matching(self, file: Path) -> list[Rule]:
        if not file.is_relative_to(self.root):
            return []
        name = _folded(file.relative_to(self.root).as_posix()) + "/"
        return [rule for rule in self._rules if rule.matcher.match(name)]

    def _check_folder(self, rule: Rule) -> None:
        """A misspelt folder would leave its files to a broader rule."""
        places: Sequence[Path] = [self.root]
        for part in takewhile(_WILDCARDS.keys().isdisjoint, _parts(rule.pattern)):
            children = (child for place in places if place.is_dir() for child in place.iterdir())
            if not (places := [child for child in children if _folded(child.name) == part]):
                raise InputError(
                    f"{rule} names nothing in {self.root}. Mend or remove it, or name the folder "
                    "that patterns start from as `root`."
                )


def matcher(pattern: str) -> re.Pattern[str]:
    """It matches a folded path that ends in "/", and all beneath that path."""
    pieces = [
        "(?:[^/]+/)*"
        if part == "**"
        else "".join(_WILDCARDS.get(c, re.escape(c)) for c in re.sub(r"\*+", "*", part)) + "/"
        for part in _parts(pattern)
    ]
    return re.compile("".join(pieces))


def matches(compiled: re.Pattern[str], path: Path) -> bool:
    return compiled.match(_folded(path.as_posix()).lstrip("/") + "/") is not None


def _parts(pattern: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", _folded(pattern)) if part not in ("", ".")]


def _folded(name: str) -> str:
    """Shared drives ignore letter case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()


class _Loader(yaml.BaseLoader):  # type: ignore[misc]
    """Every value is text, and a key that comes twice is refused: one might be a `deny`."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        fields: dict[Any, Any] = super().construct_mapping(node, deep)
        if len(fields) != len(node.value):
            raise InputError(f"A key comes twice near line {node.start_mark.line + 1}. Keep one.")
        return fields


def _load(file: Path) -> dict[str, Any]:
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"The rules have over {MAX_BYTES:,} bytes. Use broader patterns.")
    try:
        loaded = yaml.load(file.read_bytes(), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"This is not YAML or JSON ({cause}). Put a pattern in quotes.") from None
    fields = {"rules": loaded} if isinstance(loaded, list) else loaded
    fields = fold_keys(fields, ("root", "rules")) if isinstance(fields, dict) else {}
    rules, root = fields.get("rules"), fields.get("root", ".")
    if fields.keys() - {"root"} != {"rules"} or not (rules and isinstance(rules, list)):
        raise InputError(f"It must have `rules`, and besides them only `root`. {_EXAMPLE}")
    if not isinstance(root, str) or "\0" in root:
        raise InputError("`root` must be a folder's path.")
    return fields


def _rule(number: int, row: object) -> Rule:
    try:
        fields = fold_keys(row, _KEYS) if isinstance(row, dict) else {}
        pattern = fields.pop("path", None)
        if not isinstance(pattern, str) or not pattern.strip() or ".." in _parts(pattern):
            raise InputError(f"It needs a `path` within the root. {_EXAMPLE}")
        for side in fields.keys() & {"allow", "deny"}:
            fields[side] = _entries(fields[side])
        if isinstance(public := fields.get("public"), str):
            fields["public"] = _TRUTH.get(public.lower(), public)
        if not fields.keys() & {"allow", "public"}:
            raise InputError("It needs `allow` or `public`. `allow: []` lets nobody in.")
        return Rule(number, pattern, matcher(pattern), acl_from_json(fields))
    except InputError as error:
        raise InputError(f"Rule {number}: {error}") from None


def _entries(value: object) -> list[object]:
    entries = value if isinstance(value, list) else [value]
    for entry in entries:
        if not isinstance(entry, str):
            raise InputError("Write each entry as user:NAME or group:NAME, with no space.")
        if re.search(r"[,; ]\s*(user|group):", entry):
            raise InputError(f"{describe(entry)} would be taken as one name. Put it in [ ].")
    return entries
