"""What the doctor reports."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final, Literal

from rag_opensearch.errors import RagError
from rag_opensearch.ingest.chunking import EmbedderFor
from rag_opensearch.store import Cluster, Layout, Store
from rag_opensearch.store.diagnostics.cluster import Node, read_nodes
from rag_opensearch.store.diagnostics.passages import Sample, draw
from rag_opensearch.store.index_versions import read_versions
from rag_opensearch.store.layout import read_metas
from rag_opensearch.types import Notify

Level = Literal["ok", "warning", "error", "not_checked"]

MOST_NAMED: Final = 5


@dataclass(frozen=True)
class Finding:
    """For a check that could not run, `found` is the reason."""

    check: str
    level: Level
    found: str
    remedy: str | None = None
    fixed: bool = False

    @property
    def stands(self) -> bool:
        """Whether it is an error that was not repaired."""
        return self.level == "error" and not self.fixed


@dataclass(frozen=True)
class Diagnosis:
    index: str
    url: str
    findings: tuple[Finding, ...]

    @property
    def healthy(self) -> bool:
        """Whether no error stands. It says nothing of the checks that could not run."""
        return not any(each.stands for each in self.findings)


def some(names: Sequence[str], total: int | None = None) -> str:
    """The first few of `total` names."""
    shown = names[:MOST_NAMED]
    more = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {more:,} more" if more else "")


def counted(things: int | Collection[object], noun: str) -> str:
    number = things if isinstance(things, int) else len(things)
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_bytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


# ~ What the checks of one run share.


SAMPLE_SIZE: Final = 50
# While one of these has an error, a write could fail, or lose what it does not see.
BEFORE_WRITING: Final = ("mappings", "settings", "blocks", "document_security")
REBUILD: Final = "Ingest or attach under another name, and `swap` to it."


@dataclass
class Case:
    store: Store
    tools_for: EmbedderFor
    fix: bool
    progress: Notify
    findings: list[Finding] = field(default_factory=list)
    cut_short: list[str] = field(default_factory=list)
    """The checks that failed to run for a reason other than a refused privilege."""

    @property
    def cluster(self) -> Cluster:
        return self.store.cluster

    @cached_property
    def nodes(self) -> list[Node]:
        return read_nodes(self.cluster)

    @cached_property
    def layout(self) -> Layout:
        return self.store.require()

    @cached_property
    def spares(self) -> list[Layout]:
        """The passages indices that share the records and do not serve."""
        family = read_versions(self.cluster, self.layout)
        return [each for each in family if each.index != self.layout.index]

    @property
    def companions(self) -> dict[str, str]:
        """The aliases of the records and of any ledger, by kind."""
        ledger = {"ledger": self.layout.ledger} if self.layout.source else {}
        return {"records": self.layout.records} | ledger

    @cached_property
    def serving(self) -> dict[str, str]:
        """Those of the indices in use that exist, by kind."""
        indices = {kind: alias.removesuffix("~alias") for kind, alias in self.companions.items()}
        present = {kind: name for kind, name in indices.items() if read_metas(self.cluster, name)}
        return {"passages": self.layout.index} | present

    @cached_property
    def samples(self) -> list[Sample]:
        return draw(self.cluster, self.layout, SAMPLE_SIZE)

    def obstacle(self, checks: Iterable[str]) -> str | None:
        """The first of `checks` that has an error standing, or broke off."""
        failed = {each.check for each in self.findings if each.stands} | {*self.cut_short}
        return next((check for check in checks if check in failed), None)

    def attempt(self, checks: Iterable[str], findings: Iterator[Finding]) -> Iterator[Finding]:
        """The findings, and if they break off, the reason."""
        try:
            yield from findings
        except RagError as error:
            for check in checks:
                if not _is_refusal(error):
                    self.cut_short.append(check)
                yield Finding(check, "not_checked", str(error))

    def mend(self, check: str, repair: Callable[[], object]) -> Iterator[Finding]:
        """Make the repair if --fix is given. Yields why it was not made."""
        if not self.fix:
            return
        if obstacle := self.obstacle(BEFORE_WRITING):
            remedy = f"Mend what `{obstacle}` reports, and run `doctor --fix` again."
            yield Finding(check, "warning", "It is not safe to repair anything yet.", remedy)
            return
        try:
            repair()
        except RagError as error:
            yield Finding(check, "error", "The repair failed.", str(error))


def repaired(finding: Finding) -> Finding:
    return replace(finding, fixed=True)


def _is_refusal(error: RagError) -> bool:
    return "security_exception" in str(error) or "does not permit" in str(error)
