"""Permissions by folder, from a file of path patterns. Any doubt refuses the rules."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, takewhile
from operator import attrgetter
from pathlib import Path
from typing import Any, Final

import yaml

from rag_opensearch.acl import Acl, lets_in
from rag_opensearch.errors import InputError
from rag_opensearch.formats.acl_fields import acl_from_json
from rag_opensearch.formats.jsonl import describe, fold_keys, parse_yaml
from rag_opensearch.formats.text import decode, refuse_guessed, unreadable
from rag_opensearch.types import Notify

_MAX_BYTES: Final = 5_000_000
# Up to this many patterns are looked for one by one, which may spare most folders.
_SEARCHES_A_WALK: Final = 10
_WILDCARDS: Final = {"*": "[^/]*", "?": "[^/]"}
_KEYS: Final = ("path", "allow", "deny", "public", "optional")
_TRUTH: Final = {"true": True, "yes": True, "false": False, "no": False}
_EXAMPLE: Final = "Write `rules:` and under it entries such as `- {path: hr, allow: [group:hr]}`."

_Parts = tuple[str, ...]


@dataclass(frozen=True)
class _Rule:
    number: int
    pattern: str
    matcher: re.Pattern[str]
    acl: Acl
    optional: bool
    """It may match nothing."""

    @property
    def parts(self) -> _Parts:
        return tuple(_parts(self.pattern))

    @property
    def folder(self) -> _Parts:
        """The parts before any wildcard."""
        return tuple(takewhile(_is_literal, self.parts))

    @property
    def texts(self) -> list[str]:
        """What stands between its wildcards. A slash marks either end of a name."""
        pieces = (piece for part in self.parts for piece in re.split("[*?]", f"/{part}/"))
        return [piece for piece in pieces if piece.strip("/")]

    def __str__(self) -> str:
        return f"Rule {self.number} ({self.pattern!r})"


class Rules:
    """A rules file. The first rule that matches a file, or a folder above it, gives its ACL."""

    def __init__(self, path: str | Path, encoding: str | None = None) -> None:
        self.file = Path(path).resolve()
        self._listed: dict[Path, dict[str, list[Path]]] = {}
        try:
            fields = _load(self.file, encoding)
            self.content = repr(fields)
            self.root = (self.file.parent / fields.get("root", ".")).resolve()
            self._rules = [_rule(number, row) for number, row in enumerate(fields["rules"], 1)]
            for rule in self._rules:
                # A folder that was misspelt or moved would leave its files to a broader rule.
                if not (rule.optional or self._finds(rule.folder)):
                    raise InputError(
                        f"{rule} names nothing that can be listed in {self.root}. If its folder "
                        "was moved or is not mounted, mend that or the rule. Otherwise give it "
                        "`optional: true`, or name the folder that patterns start from as `root`."
                    )
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except OSError as error:
            raise InputError(str(unreadable(Path(path), error))) from None
        self._index = _Index(self._rules)

    def acl_of(self, file: Path) -> Acl:
        """The ACL of an absolute path. A link is refused unless its target has the same one."""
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
        """True if the file's rule lets nobody in."""
        return any(not lets_in(rule.acl) for rule in self._matching(file)[:1])

    def check_order(self, files: Iterable[Path], notify: Notify) -> None:
        """Refuse a broad rule that opens what a narrow one, below it or misspelt, protects."""
        hidden: dict[int, _Rule] = {}
        takers: defaultdict[_Parts, set[int]] = defaultdict(set)
        for file in files:
            if not (matching := self._matching(file)):
                continue
            for rule in matching:
                hidden.setdefault(rule.number, matching[0])
            parts = self._within(file)
            for depth in range(len(parts)):
                takers[parts[:depth]].add(matching[0].number)
        idle = [rule for rule in self._rules if not (rule.optional or rule.number in hidden)]
        for rule in self._unmatched(idle):
            self._check_unmatched(rule, takers[rule.folder], notify)
        for number in hidden.keys() - takers[()]:
            rule, above = self._rules[number - 1], hidden[number]
            # In a run over part of the folder, a broad rule may rightly have nothing left.
            if not rule.matcher.match(_folded(above.pattern.strip("/")) + "/"):
                raise InputError(
                    f"{self.file}: {rule} never applies, as rule {above.number} takes its files "
                    "first. Put the narrower rule above the broader."
                )

    def _unmatched(self, rules: Sequence[_Rule]) -> list[_Rule]:
        """Those that match nothing in the root. Many wildcards share one walk through it."""
        left = {rule.number: rule for rule in rules if rule.parts != rule.folder}
        pending = [self.root]
        while pending and len(left) > _SEARCHES_A_WALK:
            for child in chain.from_iterable(self._children(pending.pop()).values()):
                for rule in self._matching(child):
                    left.pop(rule.number, None)
                pending += [] if child.is_symlink() else [child]
        return [rule for rule in left.values() if not self._finds(rule.parts)]

    def _check_unmatched(self, rule: _Rule, takers: set[int], notify: Notify) -> None:
        """Report a rule that matches nothing. `takers` are the rules that get its files."""
        fault = f"{rule} matches nothing in {self.root}"
        hint = "`*` stays in one folder, and `**/` enters all."
        for number in sorted(takers):
            if number > rule.number and _admits_more(self._rules[number - 1].acl, rule.acl):
                raise InputError(
                    f"{self.file}: {fault}, and rule {number} would open to others what it was "
                    f"meant for. Mend the pattern, or give the rule `optional: true`. {hint}"
                )
        notify(f"{fault}. {hint}")

    def _within(self, file: Path) -> _Parts:
        return tuple(map(_folded, file.relative_to(self.root).parts))

    def _matching(self, file: Path) -> list[_Rule]:
        if not file.is_relative_to(self.root):
            return []
        parts = self._within(file)
        name = "/".join(parts) + "/"
        near = self._index.near(parts)
        return sorted((rule for rule in near if rule.matcher.match(name)), key=attrgetter("number"))

    def _finds(self, parts: _Parts) -> bool:
        """True if anything in the root matches, be it outside this run, excluded or empty."""
        pending, seen = [(self.root, parts)], set()
        while pending:
            place, rest = step = pending.pop()
            if not rest:
                return True
            if step in seen:
                continue
            seen.add(step)
            part, children = rest[0], self._children(place)
            if part == "**":
                inner = chain.from_iterable(children.values())
                pending += [(child, rest) for child in inner if not child.is_symlink()]
                pending.append((place, rest[1:]))
            else:
                fits = matcher(part).match
                names = [part] if _is_literal(part) else [n for n in children if fits(n + "/")]
                pending += [(child, rest[1:]) for n in names for child in children.get(n, ())]
        return False

    def _children(self, place: Path) -> dict[str, list[Path]]:
        """A folder's entries by folded name. A file or an unlistable folder has none."""
        if place not in self._listed:
            children = self._listed[place] = {}
            with suppress(OSError):
                for child in place.iterdir():
                    children.setdefault(_folded(child.name), []).append(child)
        return self._listed[place]


def matcher(pattern: str) -> re.Pattern[str]:
    """Compile a pattern to match a folded path that ends in "/", and all beneath that path."""
    pieces = [
        "(?:[^/]+/)*"
        if part == "**"
        else "".join(_WILDCARDS.get(c, re.escape(c)) for c in re.sub(r"\*+", "*", part)) + "/"
        for part in _parts(pattern)
    ]
    return re.compile("".join(pieces))


def matches(compiled: re.Pattern[str], path: Path) -> bool:
    return compiled.match(_folded(path.as_posix()).lstrip("/") + "/") is not None


class _Index:
    """The rules by the rarest text that a path must have to match, so that few are tried on it."""

    def __init__(self, rules: Sequence[_Rule]) -> None:
        counts = Counter(text for rule in rules for text in rule.texts)
        self._rules: dict[str, list[_Rule]] = {}
        for rule in rules:
            rarest = min(rule.texts, key=counts.__getitem__, default="")
            self._rules.setdefault(rarest, []).append(rule)
        self._lengths = {len(text) for text in self._rules if text.count("/") < 2}

    def near(self, parts: _Parts) -> Iterable[_Rule]:
        names = {f"/{part}/" for part in parts}
        pieces = (
            name[at : at + n] for n in self._lengths for name in names for at in range(len(name))
        )
        return (rule for text in {"", *names, *pieces} for rule in self._rules.get(text, ()))


def _admits_more(acl: Acl, than: Acl) -> bool:
    if not lets_in(acl):
        return False
    granted = than.public or (not acl.public and {*acl.allow} <= {*than.allow})
    return not (granted and {*than.deny} <= {*acl.deny} and than.tenant in (None, acl.tenant))


def _is_literal(part: str) -> bool:
    return _WILDCARDS.keys().isdisjoint(part)


def _parts(pattern: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", _folded(pattern)) if part not in ("", ".")]


def _folded(name: str) -> str:
    """Fold a name: shared drives ignore letter case, and macOS stores accents apart."""
    return unicodedata.normalize("NFC", name).casefold()


def _load(file: Path, encoding: str | None) -> dict[str, Any]:
    if file.stat().st_size > _MAX_BYTES:
        raise InputError(f"The rules have over {_MAX_BYTES:,} bytes. Use broader patterns.")
    decoded = decode(file.read_bytes(), encoding)
    try:
        loaded = parse_yaml(decoded.text)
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
    refuse_guessed(fields, decoded, "A name or a path")
    return fields


def _rule(number: int, row: object) -> _Rule:
    try:
        fields = fold_keys(row, _KEYS) if isinstance(row, dict) else {}
        pattern = fields.pop("path", None)
        if not isinstance(pattern, str) or not pattern.strip() or ".." in _parts(pattern):
            raise InputError(f"It needs a `path` within the root. {_EXAMPLE}")
        for side in fields.keys() & {"allow", "deny"}:
            fields[side] = _entries(fields[side])
        if isinstance(public := fields.get("public"), str):
            fields["public"] = _TRUTH.get(public.lower(), public)
        optional = _TRUTH.get(str(fields.pop("optional", "no")).lower())
        if optional is None:
            raise InputError("`optional` must be true or false.")
        if not fields.keys() & {"allow", "public"}:
            raise InputError("It needs `allow` or `public`. `allow: []` lets nobody in.")
        return _Rule(number, pattern, matcher(pattern), acl_from_json(fields), optional)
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
