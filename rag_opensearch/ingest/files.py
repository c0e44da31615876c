"""Lists the files under the named paths, and reads their documents one at a time."""

import hashlib
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Final
from urllib.parse import quote, urlsplit

from rag_opensearch.acl import Acl, lets_in
from rag_opensearch.errors import InputError, check_instance
from rag_opensearch.extras import install_command
from rag_opensearch.formats import registry
from rag_opensearch.formats.acl_fields import inherit, narrowed
from rag_opensearch.formats.child import ParserProcess
from rag_opensearch.formats.jsonl import read_rows
from rag_opensearch.formats.options import Columns, Limits, Options, ends_with
from rag_opensearch.formats.parsed import Entry, Extracted
from rag_opensearch.formats.stated import stated_date, stated_link
from rag_opensearch.formats.text import check_encoding, unreadable
from rag_opensearch.ingest.acl_rules import Rules, matcher, matches
from rag_opensearch.ingest.rows import Emptied, Item, RowIds, digest, documents_from_rows, filing_of
from rag_opensearch.links import web_link
from rag_opensearch.settings import MAX_TITLE_LENGTH
from rag_opensearch.store.records import canonical_path
from rag_opensearch.types import Document, Failure, Filing, Notify, escaped

# Hidden files, Office's lock files, and what Windows and file servers leave in folders.
_CLUTTER: Final = re.compile(
    r"[.].*|~[$].*|thumbs[.]db|desktop[.]ini|[$]recycle[.]bin|#recycle|@eadir", re.I | re.S
)

# A file system's clock can be this coarse, so a second edit within it leaves the same times.
_CLOCK_STEP_SECONDS: Final = 2

_GIVE_SUPPORTED: Final = f"Give files that end in {', '.join(registry.SUPPORTED)}."


def read_documents(
    paths: Iterable[str | Path],
    acl: Acl | None = None,
    *,
    encoding: str | None = None,
    notify: Notify | None = None,
    rules: str | Path | None = None,
    columns: Columns | None = None,
    exclude: Sequence[str] = (),
    limits: Limits | None = None,
    base_url: str | None = None,
) -> Iterator[Document | Failure]:
    """The documents in `paths`, with a `Failure` for each row or file that is not one.

    `acl` serves documents that have none; its deny entries and tenant apply to all.
    `notify` hears of what was passed over, such as a folder's files of other types.
    `base_url` is where the named folder is published, for documents that state no link.
    """
    files = Files(
        paths, acl, rules, columns, exclude, encoding, limits, notify or _ignore, base_url
    )

    def items() -> Iterator[Item]:
        yield from files.scan.failures
        wanted, images, roots = [], [], set(files.scan.roots)
        for file, named in files.scan.files.items():
            if needs_ocr(file) and file not in roots:
                images.append(named)
            elif ends_with(file, registry.SUPPORTED) or file in roots:
                wanted.append(file)
            else:
                files.notify(f"Passed over {named}: not a supported type of file.")
        if images:
            files.notify(f"Passed over {images[0]}: {ocr_message(len(images))}")
        if files.scan.files and not wanted:
            yield Failure(
                str(files.paths[0]), f"No file in this folder can be read. {_GIVE_SUPPORTED}"
            )
        with closing(RowIds()) as row_ids:
            yield from files.read(wanted, row_ids)

    return items()


@dataclass
class Scan:
    """The files that were found. No link leads outside a named folder."""

    files: dict[Path, Path] = field(default_factory=dict)
    """Each file as it was named, by its canonical path."""
    roots: list[Path] = field(default_factory=list)
    root_of: dict[Path, Path] = field(default_factory=dict)
    """For each file, the named path that it was found in."""
    excluded: set[Path] = field(default_factory=set)
    """Files and folders, by their canonical paths."""
    failures: list[Failure] = field(default_factory=list)
    """If there are any, a file that is not listed may still exist."""


class Files:
    """The files of one run, with their ACLs and parser options. Each is known by its full path."""

    def __init__(
        self,
        paths: Iterable[str | Path],
        acl: Acl | None,
        rules: str | Path | None,
        columns: Columns | None,
        exclude: Sequence[str],
        encoding: str | None,
        limits: Limits | None,
        notify: Notify,
        base_url: str | None = None,
    ) -> None:
        check_encoding(encoding)
        if acl is not None and not isinstance(acl, Acl):
            raise InputError(f"`acl` must be an Acl, not {type(acl).__name__}.")
        check_instance(columns, Columns, "columns")
        check_instance(limits, Limits, "limits")
        if not isinstance(exclude, list | tuple) or not all(_is_path(e) and e for e in exclude):
            raise InputError('`exclude` must be a list of patterns, such as ["**/*.png"].')
        if rules is not None and not _is_path(rules):
            raise InputError("`rules` must be a file's path.")
        if rules is not None and lets_in(acl):
            raise InputError("The rules say who is let in. Leave out --public and --allow.")
        self._base_url = web_link(base_url)
        if base_url is not None and not self._base_url:
            raise InputError(
                "--base-url must be an http or https address, such as https://wiki/docs."
            )
        self.paths = _named(paths)
        self.notify: Notify = lambda message: notify(escaped(message))
        self._acl, self._exclude = acl, tuple(sorted({*map(str, exclude)}))
        self._rules = None if rules is None else Rules(rules, encoding)
        self._hash = digest(repr((acl, self._rules and (self._rules.root, self._rules.content))))
        self._options = Options(encoding, columns or Columns(), limits or Limits())

    @cached_property
    def scan(self) -> Scan:
        found = _scan(self.paths, self._exclude, self.notify)
        if self._rules:
            found.files.pop(self._rules.file, None)
            self._rules.check_order(found.files, self.notify)
            found.files = {f: n for f, n in found.files.items() if not self.closes(f)}
        return found

    @property
    def ruled(self) -> bool:
        return self._rules is not None

    def closes(self, file: Path) -> bool:
        return self._rules is not None and self._rules.closes(file)

    def acl_of(self, file: Path) -> Acl | None:
        """The ACL for its documents that have none. Raises `InputError` if the rules refuse it."""
        return narrowed(self._rules.acl_of(file), self._acl) if self._rules else self._acl

    def shared(self, file: Path) -> Acl | None:
        """Like `acl_of`, but None if the rules refuse the file."""
        try:
            return self.acl_of(file)
        except InputError:
            return None

    def filing(self, file: Path, acl: Acl | None) -> Filing:
        """Note a file's origin. Call it before reading, so that an edit meanwhile is noticed."""
        filing = filing_of(file, self.scan.root_of[file], acl)
        exclude, stamp = self._exclude, self._stamp(file)
        return replace(filing, ruled=self.ruled, exclude=exclude, options=self._hash, stamp=stamp)

    def _link(self, file: Path) -> str | None:
        """Its address: its path from the named folder, or its name, under the base."""
        if self._base_url is None:
            return None
        named, root = self.scan.files[file], self.scan.root_of[file]
        path = quote(os.fsencode(named.name if named == root else named.relative_to(root)))
        base = urlsplit(self._base_url)
        return base._replace(path=f"{base.path.rstrip('/')}/{path}").geturl()

    def _stamp(self, file: Path) -> str | None:
        """A hash that changes with the file and with how it is parsed. None just after an edit."""
        try:
            status = file.stat()
        except OSError:
            return None
        if abs(time.time() - status.st_mtime) < _CLOCK_STEP_SECONDS:
            return None
        columns = self._options.columns if ends_with(file, registry.TABULAR) else None
        facts = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        reading = registry.version_of(file), self._options.encoding, columns, self._link(file)
        return hashlib.sha256(repr((facts, reading)).encode()).hexdigest()[:20]

    def read(self, files: Sequence[Path], row_ids: RowIds) -> Iterator[Item]:
        """Yield the files' documents. Rows are read twice, to find the last row of each id."""
        in_rows = registry.TABULAR if self._options.columns.named else registry.JSON
        with closing(ParserProcess(self._options)) as child:
            for file in (file for file in files if ends_with(file, in_rows) and _is_file(file)):
                row_ids.preview(file, self._items(file, child, _ignore))
            for file in files:
                link = self._link(file)
                for item in row_ids.last(file, self._items(file, child, self.notify), self.notify):
                    if link and isinstance(item, Document) and not item.url:
                        item = replace(item, url=link)
                    yield item

    def _items(self, file: Path, child: ParserProcess, notify: Notify) -> Iterator[Item]:
        named, options = self.scan.files[file], self._options
        try:
            filing = self.filing(file, acl := self.acl_of(file))
            found = self._content(named, child)
            if isinstance(found, Extracted):
                yield _whole_document(file, named, found, acl, filing, notify)
            else:
                of_rows = replace(filing, stamp=None)
                yield from documents_from_rows(named, found, acl, options.columns, notify, of_rows)
        except InputError as error:
            yield Failure(str(named), str(error))
        except OSError as error:
            yield unreadable(named, error)

    def _content(self, named: Path, child: ParserProcess) -> Extracted | Iterable[Entry]:
        if not ends_with(named, registry.SUPPORTED):
            raise InputError(
                f"Unsupported file type. {_GIVE_SUPPORTED} --exclude leaves others out."
            )
        if ends_with(named, registry.JSON_LINES):
            return read_rows(named, self._options.encoding)
        self._options.limits.check_size(named.stat().st_size)
        return child.parse(named)


def excludes(patterns: Collection[str], filing: Filing) -> bool:
    """True if a run over the same path with these patterns would leave the file out."""
    if not patterns:
        return False
    file, named = Path(filing.file), canonical_path(Path(filing.root))
    forms = file, Path(os.path.relpath(file, named)), Path(os.path.relpath(file))
    return any(matches(matcher(pattern), form) for pattern in patterns for form in forms)


def needs_ocr(file: Path) -> bool:
    """True for an image, unless the `ocr` extra is installed."""
    return ends_with(file, registry.PARSERS["image"]) and not registry.has_ocr()


def ocr_message(images: int) -> str:
    others = f" and {images - 1:,} more" * (images > 1)
    return (
        f"Reading this image{others} needs the `ocr` extra; --exclude leaves images out. "
        f"Run: {install_command('ocr')}"
    )


def is_empty(folder: Path) -> bool:
    return all(_CLUTTER.fullmatch(child.name) for child in folder.iterdir())


class _Exclusions:
    """The `--exclude` patterns. Each starts from the named folder, or is a typed or full path."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self._matchers = {pattern: matcher(pattern) for pattern in patterns}
        self._unused = set(patterns)
        self.covered: set[Path] = set()

    def cover(self, path: Path, named: Path) -> bool:
        if not self._matchers:
            return False
        own = Path(path.name) if path == named else path.relative_to(named)
        forms = own, path, path.absolute()
        found = {p for p, each in self._matchers.items() if any(matches(each, f) for f in forms)}
        self._unused -= found
        if found:
            self.covered.add(
                canonical_path(path) if path == named else path.parent.resolve() / path.name
            )
        return bool(found)

    def check_used(self, notify: Notify) -> None:
        """Refuse a pattern that names nothing, as a misspelt folder would be stored after all."""
        for pattern in sorted(self._unused):
            if "*" not in pattern and "?" not in pattern:
                raise InputError(f"--exclude {pattern!r} names nothing here. Mend or remove it.")
            notify(f"--exclude {pattern!r} matches nothing. `**/` before it enters all folders.")


def _scan(paths: Sequence[Path], exclude: Sequence[str], notify: Notify) -> Scan:
    unwanted = _Exclusions(exclude)
    found = Scan(excluded=unwanted.covered)
    for path in (path for path in paths if not unwanted.cover(path, path)):
        listed: Sequence[Path | Failure]
        try:
            path.stat()
            found.roots.append(canonical_path(path))
            listed = list(_walk(path, unwanted, notify)) if path.is_dir() else [path]
        except OSError as error:
            listed = [unreadable(path, error)]
        # A drive that is not mounted looks like this.
        empty = Failure(str(path), "No file in this folder can be read. Check the path.")
        for each in listed or [empty]:
            if isinstance(each, Failure):
                found.failures.append(each)
            else:
                found.files.setdefault(file := canonical_path(each), each)
                found.root_of.setdefault(file, path)
    if not found.failures:
        unwanted.check_used(notify)
    return found


def _walk(folder: Path, unwanted: _Exclusions, notify: Notify) -> Iterator[Path | Failure]:
    root = folder.resolve()
    pending = [folder]
    while pending:
        path = pending.pop()
        if path != folder and unwanted.cover(path, folder):
            continue
        try:
            link = path != folder and path.is_symlink()
            if link and not (path.is_file() and path.resolve().is_relative_to(root)):
                notify(f"Passed over {path}: a link, but not to a file in {folder}.")
            elif path.is_dir():
                visible = (child for child in path.iterdir() if not _CLUTTER.fullmatch(child.name))
                pending.extend(sorted(visible, reverse=True))
            elif path.is_file():
                yield path
            else:
                notify(f"Passed over {path}: not a regular file.")
        except OSError as error:
            yield unreadable(path, error)


def _whole_document(
    file: Path, named: Path, found: Extracted, acl: Acl | None, filing: Filing, notify: Notify
) -> Item:
    acl, text = inherit(acl), found.text
    for notice in found.notices:
        notify(f"{named}: {notice}")
    if not text.strip():
        return Emptied(str(named), "The file is empty, or has no text. Leave it out.")
    try:
        updated = stated_date(found)
    except InputError as error:
        updated = None
        notify(f"{named}: {error} The file is stored without a date.")
    return Document(
        str(file),
        text,
        found.title[:MAX_TITLE_LENGTH] or named.stem,
        acl=acl,
        source=str(named),
        places=found.places,
        url=stated_link(found),
        updated=updated,
        filing=replace(filing, digest=digest(text)),
    )


def _named(paths: Iterable[str | Path]) -> list[Path]:
    # A bare string would otherwise be read as one path per letter, "/" among them.
    named = list(paths) if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    if not all(map(_is_path, named)):
        raise InputError("`paths` must be a list of file and folder paths.")
    if "" in named:
        raise InputError("A path is empty. Write . to read the current folder.")
    return [Path(path) for path in named]


def _is_path(path: object) -> bool:
    return isinstance(path, str | Path) and "\0" not in str(path)


def _is_file(path: Path) -> bool:
    """True only for a regular file, as a named pipe cannot be read twice."""
    try:
        return path.is_file()
    except OSError:
        return False


def _ignore(_news: object) -> None:
    pass
