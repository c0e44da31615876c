"""Random file edits, reruns, ACL changes, swaps and kills, against a model of who may see what.

The encoder is a stand-in, and files are read in this process. `--first` is the first seed,
and `--steps` the length of each.
"""

import json
import os
import random
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.support.harness import URL, Run, table
from rag_opensearch import Acl, Document, IngestError, Principal, Rag
from rag_opensearch.errors import ConflictError
from rag_opensearch.formats import registry
from rag_opensearch.formats.child import ParserProcess
from rag_opensearch.ingest.chunking import Embedder
from rag_opensearch.operations.index import Index
from rag_opensearch.store.writer import revision_of
from rag_opensearch.types import EncoderIdentity

ARGUMENTS = URL | {
    "file": {"type": Path, "nargs": "?", "help": "where to write each episode as a line of JSON"},
    "--episodes": 100,
    "--first": 0,
    "--steps": 200,
}
PEOPLE = (
    Principal("s", ["staff"], "acme"),
    Principal("h", ["hr"], "acme"),
    Principal("t", ["staff", "hr", "temps"], "acme"),
    Principal("b", ["staff", "hr"], "beta"),
)
GRANTS = (("group:staff",), ("group:hr",), ("group:hr", "group:staff"))
DENIES = ((), ("group:temps",))
TENANTS = (None, "acme", "beta")
FOLDERS = ("hr", "team")
FLAGS = ("widen", "change_tenant", "take_over", "prune")
Readers = frozenset[str]


class Encoder:
    identity = EncoderIdentity("stand-in", "stand-in", 2)

    def __init__(self) -> None:
        self.texts: list[str] = []

    def encode_passages(self, passages: Sequence[tuple[str, str]]) -> Any:
        self.texts += [text for _, text in passages]
        return np.ones((len(passages), 2), np.float32)


@contextmanager
def stand_ins() -> Iterator[Encoder]:
    encoder = Encoder()
    embedder = Embedder(encoder, lambda _, text: [(0, len(text))])
    with (
        patch.object(Index, "encoder", lambda *_: encoder),
        patch.object(Index, "embedder", lambda *_: embedder),
        patch.object(
            ParserProcess, "parse", lambda child, path: registry.parse(path, child._options)
        ),
    ):
        yield encoder


def readers(acl: Acl) -> Readers:
    """The rule of the manual, written again."""
    return frozenset(
        who.user
        for who in PEOPLE
        if acl.tenant in (None, who.tenant)
        and {*acl.allow} & {*who.entries}
        and not {*acl.deny} & {*who.entries}
    )


@dataclass(frozen=True)
class Options:
    grants: tuple[tuple[str, ...], ...]
    """For each of `FOLDERS`. Without rules, the last holds for all."""
    ruled: bool = True
    deny: tuple[str, ...] = ()
    tenant: str | None = None
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Offer:
    """A document as its file and a run's options give it."""

    id: str
    file: Path
    source: str
    text: str
    acl: Acl
    own: bool
    options: Options


@dataclass
class Known:
    """What was last accepted for an id, and whom that lets in now."""

    offer: Offer
    ceiling: Readers = frozenset()
    exact: bool = False
    """Everyone in `ceiling` must find it."""
    hold: Acl | None = None
    deleted: bool = False
    hold_is_whole: bool = False
    pruned: bool = False


class Killed(BaseException):
    """No handler tidies up after it."""


class ViolationError(Exception):
    pass


def require(holds: object, *what: object) -> None:
    if not holds:
        raise ViolationError(*what)


class Episode:
    def __init__(self, rag: Rag, other: Rag, encoder: Encoder, folder: Path, seed: int) -> None:
        self.rag, self.other, self.encoder = rag, other, encoder
        self.random, self.drive = random.Random(seed), folder / "drive"
        self.options = Options((GRANTS[1], GRANTS[0]), tenant=self.random.choice(TENANTS))
        self.files: dict[Path, str | list[dict[str, Any]]] = {}
        self.broken: set[Path] = set()
        self.known: dict[str, Known] = {}
        self.counts: Counter[str] = Counter()
        self.lifted: set[str] = set()
        self.serial = 0
        self.last_exclude: tuple[str, ...] = ()
        for name in FOLDERS:
            (self.drive / name).mkdir(parents=True)
        for _ in range(4):
            self.add_file()
        self.rerun()
        self.copy()

    def step(self) -> str:
        weights = {
            self.add_file: 8 if len(self.files) < 6 else 0,
            self.edit: 16,
            self.move: 8,
            self.remove: 4,
            self.spoil: 4,
            self.change_options: 9,
            self.rerun: 16,
            self.slip: 4,
            self.kill: 4,
            self.unmount: 1,
            self.set_acl: 4,
            self.delete: 2,
            self.lift: 3,
            self.copy: 1,
            self.swap: 2,
        }
        (action,) = self.random.choices([*weights], [*weights.values()])
        action()
        return action.__name__

    # What people do to files

    def text(self) -> str:
        self.serial += 1
        return f"Note {self.serial}."

    def path(self, suffix: str) -> Path:
        """Names come from a small set, so that files return to where they were."""
        while True:
            name = f"{self.random.randrange(6)}{suffix}"
            if (path := self.drive / self.random.choice(FOLDERS) / name) not in self.files:
                return path

    def row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"id": f"r{self.random.randrange(12)}", "text": self.text()}
        if self.random.random() < 0.5:
            row["acl"] = {"allow": self.random.choice(GRANTS), "deny": self.random.choice(DENIES)}
        return row

    def save(self, path: Path, content: str | list[dict[str, Any]]) -> None:
        if isinstance(content, list):
            content = [*{row["id"]: row for row in content}.values()]
        self.files[path] = content
        self.broken.discard(path)
        path.write_text(
            content if isinstance(content, str) else "\n".join(map(json.dumps, content))
        )
        os.utime(path, (self.serial, self.serial))

    def add_file(self) -> None:
        if self.random.random() < 0.6:
            self.save(self.path(".txt"), self.text())
        else:
            self.save(self.path(".jsonl"), [self.row(), self.row()])

    def edit(self) -> None:
        content = self.files[path := self.random.choice([*self.files])]
        if isinstance(content, str):
            self.save(path, self.random.choice([self.text(), self.text(), content, ""]))
            return
        same = [self.row() | {"id": row["id"], "text": row["text"]} for row in content[:1]]
        edited = [row | {"text": self.text()} for row in content[:1]]
        first = self.random.choice([[], same, edited, [self.row(), *content[:1]]])
        self.save(path, first + content[1:])

    def move(self) -> None:
        old = self.random.choice([*self.files])
        self.save(self.path(old.suffix), self.files[old])
        self.remove(old)

    def remove(self, path: Path | None = None) -> None:
        if len(self.files) > 2:
            path = path or self.random.choice([*self.files])
            path.unlink()
            del self.files[path]
            self.broken.discard(path)

    def spoil(self) -> None:
        path = self.random.choice([*self.files])
        path.write_bytes(b"\0\0\x81" if path.suffix == ".txt" else b'{"id": "r1",, }')
        self.broken.add(path)

    def varied(self) -> Options:
        choose = self.random.choice
        grants = (choose([*GRANTS, ()]), self.options.grants[1])
        return choose(
            [
                replace(self.options, grants=grants),
                replace(self.options, grants=(self.options.grants[0], choose(GRANTS))),
                replace(self.options, ruled=not self.options.ruled),
                replace(self.options, deny=choose(DENIES)),
                replace(self.options, tenant=choose(TENANTS)),
                replace(self.options, exclude=choose([(), (), ("hr",)])),
            ]
        )

    def change_options(self) -> None:
        self.options = self.varied()

    # Runs

    def offers(self, options: Options) -> Iterator[Offer]:
        for path, content in sorted(self.files.items()):
            allow = options.grants[FOLDERS.index(path.parent.name) if options.ruled else -1]
            if (
                path in self.broken
                or path.parent.name in options.exclude
                or not (allow and content)
            ):
                continue
            shared = Acl(allow, options.deny, tenant=options.tenant)
            if isinstance(content, str):
                yield Offer(str(path), path, str(path), content, shared, False, options)
                continue
            for line, row in enumerate(content, 1):
                own = row.get("acl")
                acl = own and Acl(
                    own["allow"], {*own["deny"], *options.deny}, False, options.tenant
                )
                source = f"{path}:{line}"
                yield Offer(row["id"], path, source, row["text"], acl or shared, bool(own), options)

    def ingest(self, rag: Rag, options: Options, flags: dict[str, bool]) -> set[str]:
        """The sources that were refused."""
        self.last_exclude = options.exclude
        rules = self.drive.parent / "rules.json"
        by_folder = [{"path": f, "allow": a} for f, a in zip(FOLDERS, options.grants, strict=True)]
        rules.write_text(json.dumps({"root": "drive", "rules": by_folder}))
        acl = Acl(() if options.ruled else options.grants[-1], options.deny, False, options.tenant)
        named = {"rules": rules if options.ruled else None, "exclude": options.exclude}
        try:
            rag.ingest_files([self.drive], acl, **named, **flags)
        except IngestError as error:
            return {failure.source for failure in error.report.failures}
        return set()

    def flags(self) -> dict[str, bool]:
        every = self.random.random() < 0.35
        return {flag: self.random.random() < (0.9 if every else 0.1) for flag in FLAGS}

    def rerun(self, options: Options | None = None, flags: dict[str, bool] | None = None) -> None:
        options, flags = options or self.options, flags or self.flags()
        self.encoder.texts.clear()
        refused = self.ingest(self.rag, options, flags)
        offers = self.contenders(options, flags)
        before = {doc_id: replace(known) for doc_id, known in self.known.items()}
        for known in self.known.values():
            known.ceiling, known.exact = frozenset(), True
        for offer in offers:
            was = before.get(offer.id)
            if offer.source not in refused:
                encoded = offer.text in self.encoder.texts
                stored = was and not (was.deleted or was.pruned) and was.offer.text == offer.text
                require(not (stored and encoded), "encoded again", offer)
                self.accept(offer, before, flags)
                continue
            self.counts["refusals"] += 1
            require(not all(flags[each] for each in FLAGS[:3]), "refused despite the flags", offer)
            known = self.known.get(offer.id)
            if was and known and was.offer.file == known.offer.file == offer.file:
                known.ceiling, known.exact = self.despite_refusal(was, offer), False
        for offer in offers:  # A refused copy of a row may take readers from it.
            known = self.known.get(offer.id)
            if known and offer.source in refused and offer.text == known.offer.text:
                known.exact = False
        self.note_pruned(flags["prune"], offers)
        self.compare()

    def contenders(self, options: Options, flags: dict[str, bool]) -> list[Offer]:
        offers = list(self.offers(options))
        return [*{each.id: each for each in offers}.values()] if flags["take_over"] else offers

    def despite_refusal(self, was: Known, offer: Offer) -> Readers:
        """Nobody gains, and what the run revokes is revoked, unless it only left out the rules."""
        unchanged = was.exact and was.ceiling and (was.offer.acl, was.hold) == (offer.acl, None)
        require(not unchanged, "refused without cause", offer)
        if was.hold or not (offer.options.ruled or offer.own):
            return was.ceiling
        return was.ceiling & readers(offer.acl)

    def accept(self, offer: Offer, before: dict[str, Known], flags: dict[str, bool]) -> None:
        was = before.get(offer.id)
        if was and not (was.deleted or was.pruned):
            self.check_said(was.offer, offer, flags)
        known = replace(was, offer=offer, pruned=False) if was else Known(offer)
        self.known[offer.id] = known
        if was and (was.offer.acl, was.offer.file) != (offer.acl, offer.file):
            known.hold_is_whole = False
        if not (known.hold or known.deleted) and offer.id == str(offer.file):
            self.carry_hold(known, before)
        known.ceiling = frozenset() if known.deleted else readers(known.hold or offer.acl)
        known.exact = not known.hold or known.hold_is_whole

    def check_said(self, old: Offer, new: Offer, flags: dict[str, bool]) -> None:
        if old.acl.tenant not in (None, new.acl.tenant):
            require(flags["change_tenant"], "the tenant changed unasked", old, new)
        if old.file != new.file and not flags["take_over"]:
            stays = any((o.id, o.file) == (old.id, old.file) for o in self.offers(new.options))
            require(not stays and (old.text == new.text or flags["prune"]), "taken over", old, new)
        elif old.file == new.file and not flags["widen"]:
            # A row speaks for its own entries, and not for the options'.
            said = Acl(new.acl.allow, old.options.deny) if new.own else old.acl
            gained = readers(new.acl) - readers(replace(said, tenant=None))
            require(not gained, "widened unasked", old, new)

    def carry_hold(self, known: Known, before: dict[str, Known]) -> None:
        """A file that was moved as it was keeps the operator's change."""
        was = before.get(known.offer.id)
        if was and was.ceiling and was.offer.text == known.offer.text:
            return
        for each in before.values():
            moved = each.offer.text == known.offer.text and each.offer.file not in self.files
            if moved and (each.hold or each.deleted):
                record = self.record(known.offer.id)
                require(record.hold or known.offer.id in self.lifted, "hold lost", known.offer)
                known.deleted = record.deleted
                known.hold = record.hold if isinstance(record.hold, Acl) else None
                lets_in = readers(known.hold or Acl())
                require(lets_in <= readers(each.hold or Acl()), "hold widened", known.offer)
                if not self.record(each.offer.id).hold:
                    self.counts["holds carried"] += 1
                    self.end_hold(self.known.get(each.offer.id, each))
                    self.known.get(each.offer.id, each).ceiling = frozenset()
                return

    def end_hold(self, known: Known) -> None:
        if known.deleted or known.pruned:
            self.known.pop(known.offer.id, None)
        known.hold, known.exact = None, False

    def record(self, doc_id: str) -> Any:
        return self.rag.handle.store.writer().records([doc_id])[doc_id]

    def note_pruned(self, prune: bool, offers: list[Offer]) -> None:
        records = self.rag.handle.store.writer().records([*self.known])
        offered = {(each.id, each.file) for each in offers}
        for doc_id, known in [*self.known.items()]:
            if records[doc_id].deleted and not (known.deleted or known.pruned):
                file = known.offer.file
                excluded = file.parent.name in self.last_exclude
                spoilt = file in self.broken and not excluded
                require(prune and not spoilt and (doc_id, file) not in offered, "lost", known.offer)
                self.counts["pruned"] += 1
                # Only a hold outlasts pruning.
                known.pruned = True
                if not known.hold:
                    del self.known[doc_id]

    def slip(self) -> None:
        """Once, with a mistake in the options."""
        self.rerun(self.varied(), dict.fromkeys(FLAGS, False))

    def kill(self) -> None:
        options, flags, left = self.options, self.flags(), self.random.randrange(5, 45)
        transport = self.rag.handle.store.cluster.client.transport
        send = transport.perform_request

        def counted(*arguments: Any, **keywords: Any) -> Any:
            nonlocal left
            if (left := left - 1) < 0:
                raise Killed
            return send(*arguments, **keywords)

        with patch.object(transport, "perform_request", counted), suppress(Killed):
            self.ingest(self.rag, options, flags)
        self.counts["kills midway"] += left < 0
        before = {doc_id: replace(known) for doc_id, known in self.known.items()}
        offers = self.contenders(options, flags)
        for offer in offers:
            if self.has_arrived(offer):
                self.accept(offer, before, flags)
        for known in self.known.values():
            known.exact = False
        self.note_pruned(flags["prune"], offers)
        self.compare()

    def has_arrived(self, offer: Offer) -> bool:
        record = self.record(offer.id)
        title = offer.file.stem if offer.id == str(offer.file) else ""
        same = record.revision == revision_of(Document(offer.id, offer.text, title))
        stored = record.filing and (record.filing.file, record.filing.acl)
        return ((same and not record.deleted) or record.hold == "delete") and (
            not record.hidden and stored == (str(offer.file), offer.acl)
        )

    def unmount(self) -> None:
        away = self.drive.with_name("away")
        self.drive.rename(away)
        self.drive.mkdir()
        files, self.files = self.files, {}
        self.options, options = replace(self.options, ruled=False, exclude=()), self.options
        self.ingest(self.rag, self.options, dict.fromkeys(FLAGS, False) | {"prune": True})
        for known in self.known.values():
            known.ceiling = frozenset()
        self.note_pruned(False, [])
        self.compare()
        self.drive.rmdir()
        away.rename(self.drive)
        self.files, self.options = files, options

    # What operators do

    def some_document(self) -> Known | None:
        stored = [each for each in self.known.values() if not (each.pruned or each.deleted)]
        return self.random.choice(stored) if stored else None

    def set_acl(self) -> None:
        if not (known := self.some_document()):
            return
        tenant = (known.hold or known.offer.acl).tenant
        named = self.random.choice([tenant, tenant, None])
        acl = Acl(self.random.choice(GRANTS), self.random.choice(DENIES), tenant=named)
        hidden = self.record(known.offer.id).hidden
        try:
            self.rag.set_acl(known.offer.id, acl)
        except ConflictError:
            self.counts["refusals"] += 1
        else:
            require(named == tenant, "the tenant went unasked", known.offer)
            known.hold, known.hold_is_whole = acl, not hidden
            known.ceiling = frozenset() if hidden else readers(acl)
        self.compare()

    def delete(self) -> None:
        if known := self.some_document():
            require(self.rag.delete(known.offer.id), "not there to delete", known.offer)
            known.deleted, known.hold, known.ceiling = True, None, frozenset()
            self.compare()

    def lift(self) -> None:
        if not (held := [each for each in self.known.values() if each.hold or each.deleted]):
            return
        known = self.random.choice(held)
        hidden = self.record(known.offer.id).hidden
        require(self.rag.lift(known.offer.id), "nothing to lift", known.offer)
        self.lifted.add(known.offer.id)
        self.end_hold(known)
        known.ceiling = frozenset() if hidden else readers(known.offer.acl)
        self.compare()

    def copy(self) -> None:
        """Another corpus takes in the drive as it is now."""
        self.ingest(self.other, self.options, dict.fromkeys(FLAGS, True))

    def swap(self) -> None:
        if self.random.random() < 0.5:  # Otherwise few swaps would pass.
            self.rerun(flags=dict.fromkeys(FLAGS, True))
            self.copy()
        before = self.served()
        try:
            self.rag.swap_to(self.other.index)
        except ConflictError:
            self.counts["swaps refused"] += 1
            require(self.served() == before, "a refused swap changed what is served")
            return
        self.counts["swaps made"] += 1
        for doc_id, (_, who) in self.served().items():
            if known := self.known.get(doc_id):
                require(who <= known.ceiling, "a swap undid a revocation", known)
        self.rag.swap_to(self.rag.index, widen=True)

    # The comparison

    def served(self) -> dict[str, tuple[str, Readers]]:
        found: dict[str, tuple[str, Readers]] = {}
        vector, store = np.ones(2, np.float32), self.rag.handle.store
        for who in PEOPLE:
            hits = store.search(who, encoder=Encoder.identity, vector=vector, text=None, k=100)
            for hit in hits.dense:
                text, others = found.get(hit.doc_id, (hit.text, frozenset()))
                require(text == hit.text, "two texts", hit.doc_id)
                found[hit.doc_id] = text, others | {who.user}
        return found

    def compare(self) -> None:
        served = self.served()
        self.counts["comparisons"] += 1
        self.counts["documents seen"] += len(served)
        require(served.keys() <= self.known.keys(), "never accepted", served)
        for doc_id, known in self.known.items():
            text, who = served.get(doc_id, (known.offer.text, frozenset()))
            require(who <= known.ceiling and text == known.offer.text, "leak", who, text, known)
            require(who == known.ceiling or not known.exact, "not served", who, known)


def episode(url: str | None, seed: int, steps: int) -> Counter[str]:
    """Raises `ViolationError` at the first leak or loss."""
    name = f"access-{uuid.uuid4().hex[:12]}"
    with (
        stand_ins() as encoder,
        tempfile.TemporaryDirectory() as folder,
        Rag(name, url=url) as rag,
        Rag(f"{name}-other", url=url) as other,
    ):
        try:
            run = Episode(rag, other, encoder, Path(folder).resolve(), seed)
            for _ in range(steps):
                run.counts.update(["steps", run.step()])
            return run.counts
        finally:
            rag.drop()
            other.drop()


def main(run: Run) -> bool:
    options = run.options

    def measure(seed: int) -> dict[str, Any]:
        try:
            return {"seed": seed, "counts": episode(options.url, seed, options.steps)}
        except ViolationError as error:
            return {"seed": seed, "counts": {"violations": 1}, "violation": repr(error)}

    rows = run.each("episodes", measure, range(options.first, options.first + options.episodes))
    if options.file:
        options.file.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    for row in rows:
        if "violation" in row:
            print(f"Seed {row['seed']}: {row['violation']}")
    total = sum((Counter(row["counts"]) for row in rows), Counter[str]())
    table(["Counted", "Times"], sorted(total.items()))
    return bool(total["violations"])
