"""Whom a trained generator may answer. Its weights can repeat the passages that it learnt from."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from rag_opensearch.acl import UNRESTRICTED, Acl, Asker, Principal, StoredAcl
from rag_opensearch.models.protocols import Task


@dataclass(frozen=True)
class Trained:
    asker: Asker
    """Whose passages it was trained on."""
    restricted: bool
    """Whether any of them was hidden from someone."""
    task: Task
    denied: frozenset[str] = frozenset()
    """The entries of their ACLs' deny lists."""

    @property
    def stored(self) -> dict[str, Any]:
        seen = {"restricted": self.restricted, "task": self.task, "denied": sorted(self.denied)}
        return {"reader": stored_asker(self.asker), **seen}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        named = stored["reader"]
        asker = UNRESTRICTED if named == UNRESTRICTED.value else Principal(**named)
        restricted, denied = stored["restricted"] is not False, frozenset(stored["denied"])
        return cls(asker, restricted, stored["task"], denied)

    def serves(self, asker: Asker | None, shared: Acl | None) -> bool:
        """`None` is an asker who is not known, such as one behind the plugin."""
        if not self.restricted or asker is UNRESTRICTED or (shared and is_open(shared)):
            return True
        if not isinstance(asker, Principal):
            return False
        return self._is_trainer(asker) or (shared is not None and self._is_shared(asker, shared))

    def _is_shared(self, asker: Principal, shared: Acl) -> bool:
        """A grant to a user or a group lifts neither the passages' denials nor their tenant."""
        if shared.public:
            return shared.access(asker).visible
        own = self.asker.tenant if isinstance(self.asker, Principal) else None
        within = replace(shared, tenant=shared.tenant or own)
        denials = StoredAcl(deny=self.denied, public=True)
        return within.access(asker).visible and denials.access(asker).visible

    def _is_trainer(self, asker: Principal) -> bool:
        """One who has left a group since has lost what that group could see."""
        trainer = self.asker
        return (
            isinstance(trainer, Principal)
            and (asker.user, asker.tenant) == (trainer.user, trainer.tenant)
            and set(asker.groups) >= set(trainer.groups)
        )


def stored_asker(asker: Asker) -> object:
    return asdict(asker) if isinstance(asker, Principal) else asker.value


def is_open(acl: Acl) -> bool:
    """Whether everyone may see it."""
    return acl.public and not acl.deny and acl.tenant is None
