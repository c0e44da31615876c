"""Permissions as files state them: an `acl` object, names in a cell, or a key such as `groups`.

What could be read in two ways is refused. So is a key or column that looks like a permission but
would not be enforced, by one rule for every format.
"""

import json
import re
import tomllib
import unicodedata
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import Final, Literal

import yaml

from rag_opensearch.acl import PROVIDED, Acl, lets_in
from rag_opensearch.errors import InputError
from rag_opensearch.formats.jsonl import describe, fold_keys, parse_json, parse_yaml

# Values and lists of names in a cell.
TRUE: Final = ("true", "yes", "y", "1")
FALSE: Final = ("false", "no", "n", "0")
_FORMULA_ERROR: Final = re.compile(r"#(N/A|NV|[A-ZÄÖÜ/0]+[!?])")
_ROUNDED: Final = re.compile(r"\d([.,]\d+)?[eE]\+\d+")
_NAME: Final = re.compile(rf"(?:\s*(?i:user:|group:)?\s*(?:{PROVIDED}))?[^,;|\n]+")
# As in "Smith, Jo", "Health, safety and fire" and "CN=hr,OU=staff".
_COMMA_IN_A_NAME: Final = re.compile(r",\s+[^\sa-z0-9]|[^\s,]\s+[^\s,]|=")
_NOT_ONE_NAME: Final = re.compile(r"""^['({]|["<>]|@.*@""")

# Keys and columns that look like permissions.
_ValueKind = Literal["nothing", "null", "yes", "no", "figure", "everyone", "closed", "text", "list"]

_NAME_IT: Final = (
    "Name it with --allow-groups-column, --allow-users-column, --deny-groups-column, "
    "--deny-users-column, --public-column or --tenant-column. If it is only data, rename it, or "
    "name it with --metadata-column."
)
_VERB: Final = (
    "(allow(ed)?|den(y|ied)|permitted|authori[sz]ed|block(ed)?|excluded?|restricted|banned|barred"
    "|forbidden|disallow(ed)?)"
)
_WHO: Final = "(user|group|role|team|department|principal|reader|viewer|tenant)s?(ids?|names?)?"
# Names that say it whatever they hold, without their spacing.
_PLAIN: Final = re.compile(
    f"(doc(ument)?|row|read)?(acls?|permissions)|acl(allow|deny|read|public|{_WHO}).*"
    f"|(allow|deny)(list|read|access)?|({_VERB}|access|read(er)?|viewer|permission){_WHO}"
    f"|{_WHO}{_VERB}|(visible|restricted|accessible|readable|viewable)(to|by)({_WHO})?"
    "|hid(den|e)from|sharedwith|(block|black|white)list|accesscontrol(list)?|accesslist"
    "|(who)?can(not)?(read|view|see|access)|tenant(id)?"
)
# Splits allowed_groups, allowedGroups and AllowedGroups alike.
_WORD: Final = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[^\W\dA-Z_]+")
# Words that leave a name's sense as it is: `is_public`, `access_level`, `tenant_key`.
_FILLER: Final = re.compile(
    "is|has|to|for|by|of|only|flag|doc|document|page|file|read|view|list|level|(id|name|key)s?"
)
_ALWAYS: Final = re.compile(
    "acls?|den(y|ies)|(allow|deny)list|(allow|den[yi])(ed)?(user|group|role)s?"
)
_PEOPLE: Final = re.compile(
    "allow(s|ed)?|denied|access|permissions?|visibility|principals?"
    "|(group|role|user|reader|viewer|tenant)s"
)
# Last words that make a name mere data: `access_date`, `Denied reason`, `Tenant phone`.
_DATA: Final = re.compile(
    "(date|time|day|hour|year|count|total|amount|size|cost|price|fee|rent|reason|note|comment"
    "|description|instruction|url|link|phone|road|route|point|rate|method|format)s?"
    "|at|address|investigator"
)
_MOST_WORDS: Final = 3
_CLOSED: Final = frozenset({"private", "restricted", "confidential"})
_BARRED: Final = frozenset({"blocked", "banned", "barred", "forbidden", "disallowed"})
# These make a `group` or a `role` more than data.
_SECURITY: Final = re.compile(
    "security|ad|ldap|sso|auth|sid|require[ds]|min(imum)?|owner|read|view|edit|membership"
)
_OUTSIDERS: Final = frozenset({"public", "guest", "guests", "anonymous", "external"})
_KNOWN: Final = (
    *(_ALWAYS, _PEOPLE, _SECURITY, re.compile(f"{_VERB}|{_WHO}|{'|'.join(_CLOSED | _OUTSIDERS)}")),
    re.compile(
        "okta|entra|azure|sharepoint|google|active|directory|control|policy|label|rights|visible"
        "|hidden|from|with|shared|can|see|who|people|staff|(org|email|account|member|domain)s?"
    ),
)

_VALUES: Final[dict[str, _ValueKind]] = {
    **dict.fromkeys(("", "-", "n/a"), "nothing"),
    **dict.fromkeys(("null", "~"), "null"),
    **dict.fromkeys((*TRUE, "on", "x", "\u2713"), "yes"),
    **dict.fromkeys((*FALSE, "off"), "no"),
    **dict.fromkeys(("public", "everyone"), "everyone"),
    **dict.fromkeys((*_CLOSED, "secret"), "closed"),
}
_WEATHER: Final = re.compile("(very )?(good|poor)|moderate|fair|excellent|clear|low|medium|high")
_FIGURE: Final = re.compile(r"[^\w\[]{0,2}\d+(,\d{3}|[ .:/t-]\d+)*(,\d\d?)? ?([a-z]{1,2}|\W)?")
_ENTRY: Final = re.compile(r"""[\["' ]*(user|group):[^\s/]""", re.IGNORECASE)

_FRONT_MATTER: Final = re.compile(
    r"(---|\+\+\+|;;;)(yaml|toml|json)?[ \t]*\n(.*?)^(?:\1|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE
)
_PAIR: Final = re.compile(
    r"""(?:^|[{,])[ \t"'-]*+(\w[\w. -]*+)["' \t]*+[:=][ \t"']*+([^\n"',{}#]*)""", re.MULTILINE
)

_ACL_KEYS = ("allow", "deny", "public", "tenant")


def acl_from_json(value: object) -> Acl:
    if not isinstance(value, dict) or not value:
        raise InputError(
            f'`acl` must be an object such as {{"allow": ["group:hr"]}}, not {describe(value)}. '
            "Fill it in. In a file, leave the key out to use --public or --allow."
        )
    fields = fold_keys(value, _ACL_KEYS)
    for key in fields:
        if key not in _ACL_KEYS:
            raise InputError(f"`acl` has the unknown key {key!r}. Use {', '.join(_ACL_KEYS)}.")
    return Acl(**fields)


def narrowed(own: Acl, shared: Acl | None) -> Acl:
    """Add the run's deny entries and tenant to a row's own ACL. The run never adds access."""
    if shared is None:
        return own
    if own.tenant and shared.tenant and own.tenant != shared.tenant:
        raise InputError(
            f"The row's tenant is {own.tenant!r}, but this run's is {shared.tenant!r}. "
            "Mend the row, or leave --tenant out."
        )
    return Acl(own.allow, {*own.deny, *shared.deny}, own.public, own.tenant or shared.tenant)


def inherit(shared: Acl | None) -> Acl:
    """The ACL of a document that has none of its own. Deny entries alone do not make one."""
    if shared is None or not lets_in(shared):
        raise InputError(
            "The document has no ACL. Pass --public or --allow group:NAME, or give a JSON Lines "
            'row its own: "acl": {"allow": ["group:NAME"]}.'
        )
    return shared


def split_names(value: object, what: str, denying: bool = False) -> list[str]:
    """Split a cell into users, groups or ids: a JSON list, or text with one kind of separator."""
    if (names := json_list(value, what)) is not None:
        return names
    text = str(value).strip()
    separators = set(_NAME.sub("", text))
    names = [name for part in _NAME.findall(text) if (name := part.strip())]
    if (
        len(separators) > 1
        or ("," in separators and _COMMA_IN_A_NAME.search(text))
        or any(map(_NOT_ONE_NAME.search, names))
    ):
        raise InputError(
            f"{what} could be split into names in more than one way. Put only semicolons between "
            'plain names, or write a JSON list such as ["Sales, North", "hr"].'
        )
    for name in (text, *names):
        check_value(name, what)
    # `acme|123` may be one id, as `auth0|123` is.
    return [*names, text] if denying and separators == {"|"} and len(names) <= 3 else names


def json_list(value: object, what: str) -> list[str] | None:
    """Parse a list of names, or return None for text that is not written as a JSON list."""
    if isinstance(value, str):
        if not value.lstrip().startswith("["):
            return None
        try:
            value = parse_json(value)
        except InputError:
            raise InputError(f'{what} is not a JSON list. Write it as ["one", "two"].') from None
    entries = [] if value is None else value if isinstance(value, list) else [value]
    if not all(type(entry) in (str, int) for entry in entries):
        raise InputError(f"{what} must hold only text and whole numbers.")
    return [str(entry) for entry in entries]


def check_value(text: str, what: str) -> None:
    """Refuse what a spreadsheet leaves in place of a value that it has lost."""
    if _FORMULA_ERROR.fullmatch(text):
        raise InputError(f"{what} holds a formula that has no result. Mend it and save again.")
    if _ROUNDED.fullmatch(text):
        raise InputError(f"{what} holds a rounded number. Format it as text, and enter it again.")


def refuse_stated(name: str, value: object = "", remedy: str = _NAME_IT) -> None:
    """Refuse a column or key that looks like a permission. With no value, its name decides."""
    if looks_like_permission(name, value):
        raise InputError(
            f"{name[:100]!r} looks like a permission, and would not be enforced. {remedy}"
        )


def refuse_keys(value: object, remedy: str = _NAME_IT, apart: Collection[object] = ()) -> None:
    """Apply `refuse_stated` at every depth. Of the arrays in `apart`, only the names count."""
    tables = {*map(id, apart)}
    # YAML's aliases can repeat one object millions of times.
    pending, seen = [value], set(tables)
    while pending:
        if not isinstance(value := pending.pop(), dict | list) or id(value) in seen:
            continue
        seen.add(id(value))
        pending += value.values() if isinstance(value, dict) else value
        for key, held in value.items() if isinstance(value, dict) else ():
            # A table has a cell under every name, but a key was written on purpose.
            refuse_stated(key, "" if id(held) in tables else None if held == "" else held, remedy)


def refuse_front_matter(markdown: str) -> None:
    """Apply `refuse_keys` to the front matter of a Markdown file's text."""
    refuse_keys(
        front_matter(markdown),
        "Remove it from the front matter or rename it, and pass --allow or --deny.",
    )


def front_matter(markdown: str) -> object:
    """Its keys and values; a list of single pairs if its syntax is faulty; None if it has none."""
    text = re.sub(r"\r\n?", "\n", markdown).lstrip()
    parse: Callable[[str], object]
    if front := _FRONT_MATTER.match(text):
        is_toml = front[1] == "+++" or front[2] == "toml"
        written, parse = front[3], tomllib.loads if is_toml else parse_yaml
    elif re.match(r'\{\s*"', text):
        with suppress(ValueError, RecursionError, InputError):
            return parse_json(text[: json.JSONDecoder().raw_decode(text)[1]])
        written, parse = text.partition("\n}")[0], parse_yaml
    else:
        return None
    with suppress(ValueError, RecursionError, InputError, yaml.YAMLError):
        if isinstance(fields := parse(written), dict):
            return fields
    # A slip in its syntax must not hide what it says.
    return [{key: value} for key, value in _PAIR.findall(written)]


def looks_like_permission(name: str, value: object) -> bool:
    if (kinds := _permission_kinds(name)) is None:
        return True
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, str) and _ENTRY.match(item) for item in items):
        return True
    if not kinds or _kind_of(value) not in kinds:
        return False
    return not (name.strip().lower() == "visibility" and _WEATHER.fullmatch(str(value).lower()))


def _kind_of(value: object) -> _ValueKind:
    if value is None:
        return "null"
    if isinstance(value, dict):
        return "text"
    if isinstance(value, list):
        alone = _kind_of(value[0]) if len(value) == 1 and isinstance(value[0], str | bool) else None
        return alone if alone in ("yes", "no", "everyone", "closed") else "list"
    if (text := str(value).strip().lower()) in _VALUES:
        return _VALUES[text]
    return "figure" if _FIGURE.fullmatch(text) else "list" if text.startswith("[") else "text"


@lru_cache(4096)
def _permission_kinds(name: str) -> frozenset[_ValueKind] | None:
    """The kinds of value with which a name states a permission. None if it always does."""
    # Without numbering, or a remark in brackets.
    bare = unicodedata.normalize("NFKC", name[:200]).partition("(")[0]
    words = [word.lower() for word in _WORD.findall(bare)]
    core = [word for word in words if not _FILLER.fullmatch(word)] or [""]
    head, every = core[-1], {*words}
    # A table's cell is judged as a name too, in case it is one, and may hold a sentence.
    short = len(bare.split()) <= _MOST_WORDS
    # A person's words, such as `Muscle groups`, and not a program's, such as `okta_groups`.
    prose = len(bare.split()) > 1 and not all(any(k.fullmatch(w) for k in _KNOWN) for w in core)
    telling = head == "tenant" or any(map(_ALWAYS.fullmatch, words))
    if _PLAIN.fullmatch("".join(words)) or (telling and short and not prose):
        return None
    if prose:
        return frozenset({"list"} if telling or any(map(_PEOPLE.fullmatch, words)) else ())
    kinds: set[_ValueKind] = {"yes"} if every & _CLOSED else set()
    if _DATA.fullmatch(head):
        return frozenset(kinds)
    if telling or any(_PLAIN.fullmatch("".join(words[n:])) for n in range(len(words) - 1)):
        kinds |= {"text", "closed", "list", "null"}
    if every & {"group", "role", *_BARRED}:
        kinds.add("list")
    # `group_ids` is as plural as `groups`.
    if any(map(_PEOPLE.fullmatch, [*words, head + "s" if every & {"ids", "names"} else ""])):
        kinds |= {"text", "closed", "list"}
        if len(core) == 1:
            kinds.add("null")
        if every & {"id", "ids", "level"}:
            kinds |= {"figure", "yes", "no"}
    if "tenant" in every or (every & {"group", "role"} and any(map(_SECURITY.fullmatch, words))):
        kinds |= {"text", "closed", "list", "figure"}
    if every & _CLOSED:
        kinds |= {"text", "closed", "list", "figure" if "level" in every else "yes"}
    if head == "group" and every & {"user", "id"}:
        kinds.add("text")
    if core in (["access"], ["denied"]):
        kinds.add("no" if head == "access" else "yes")
    if head in ("confidentiality", "privacy"):
        kinds.add("closed")
    if core == ["public"]:
        kinds |= {"null", "text", "closed", "list"}
    if head in ("public", "visibility") or (
        every & _OUTSIDERS and every & {"access", "allow", "allowed"}
    ):
        kinds.add("no")
    return frozenset(kinds)
