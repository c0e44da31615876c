"""What the doctor reports, and the state that the checks of one run share."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final, Literal

from rag_opensearch.errors import RagError
from rag_opensearch.ingest.chunking import EmbedderFor
from rag_opensearch.store import Cluster, Layout, Store
from rag_opensearch.store.diagnostics import Node, Sample, draw_samples, read_nodes
from rag_opensearch.store.index_versions import read_spares
from rag_opensearch.store.layout import read_metas
from rag_opensearch.types import Notify

Level = Literal["ok", "warning", "error", "not_checked"]

SAMPLE_SIZE: Final = 50
# While one of these has an error, a write could fail, or lose what it does not see.
_BEFORE_WRITING: Final = ("mappings", "settings", "blocks", "document_security")
REBUILD: Final = "Ingest or attach under another name, and `swap` to it."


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
        """True for an error that was not repaired."""
        return self.level == "error" and not self.fixed


@dataclass(frozen=True)
class Diagnosis:
    index: str
    url: str
    findings: tuple[Finding, ...]

    @property
    def healthy(self) -> bool:
        """True if no error stands. It says nothing of the checks that could not run."""
        return not any(each.stands for each in self.findings)


@dataclass
class Run:
    """One run of the checks. What they read of the cluster is cached."""

    store: Store
    embedder_for: EmbedderFor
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
        return read_spares(self.cluster, self.layout)

    @cached_property
    def serving(self) -> dict[str, str]:
        """The indices in use that exist, by kind."""
        aliases = self.layout.companions
        indices = {kind: alias.removesuffix("~alias") for kind, alias in aliases.items()}
        present = {kind: name for kind, name in indices.items() if read_metas(self.cluster, name)}
        return {"passages": self.layout.index} | present

    @cached_property
    def samples(self) -> list[Sample]:
        return draw_samples(self.cluster, self.layout, SAMPLE_SIZE)

    def obstacle(self, checks: Iterable[str]) -> str | None:
        """Return the first of `checks` that has an error standing, or broke off."""
        failed = {each.check for each in self.findings if each.stands} | {*self.cut_short}
        return next((check for check in checks if check in failed), None)

    def attempt(self, checks: Iterable[str], findings: Iterator[Finding]) -> Iterator[Finding]:
        """Yield the findings, and if they break off, the reason."""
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
        if obstacle := self.obstacle(_BEFORE_WRITING):
            remedy = f"Mend what `{obstacle}` reports, and run `doctor --fix` again."
            yield Finding(check, "warning", "It is not safe to repair anything yet.", remedy)
            return
        try:
            repair()
        except RagError as error:
            yield Finding(check, "error", "The repair failed.", str(error))


def counted(things: int | Collection[object], noun: str) -> str:
    number = things if isinstance(things, int) else len(things)
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def in_bytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"


def repaired(finding: Finding) -> Finding:
    return replace(finding, fixed=True)


def _is_refusal(error: RagError) -> bool:
    return "security_exception" in str(error) or "does not permit" in str(error)
