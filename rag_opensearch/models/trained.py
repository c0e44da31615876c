"""What a trained generator has seen, and so whom it may answer."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from rag_opensearch.models.wording import Task
from rag_opensearch.types import UNRESTRICTED, Acl, Principal, Reader


@dataclass(frozen=True)
class Trained:
    reader: Reader
    """Whose passages it was trained on."""
    restricted: bool
    """Whether any of them was hidden from someone."""
    task: Task

    @property
    def stored(self) -> dict[str, Any]:
        reader = stored_reader(self.reader)
        return {"reader": reader, "restricted": self.restricted, "task": self.task}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        named = stored["reader"]
        reader = UNRESTRICTED if named == UNRESTRICTED.value else Principal(**named)
        return cls(reader, stored["restricted"] is not False, stored["task"])

    def serves(self, asker: Reader | None, shared: Acl | None) -> bool:
        """`None` is an asker who is not known, such as one behind the plugin."""
        if not self.restricted or asker is UNRESTRICTED or (shared and is_open(shared)):
            return True
        if not isinstance(asker, Principal):
            return False
        return self._is_trainer(asker) or bool(shared and shared.access(asker).visible)

    def _is_trainer(self, asker: Principal) -> bool:
        """One who has left a group since has lost what that group could see."""
        trainer = self.reader
        return (
            isinstance(trainer, Principal)
            and (asker.user, asker.tenant) == (trainer.user, trainer.tenant)
            and set(asker.groups) >= set(trainer.groups)
        )


def stored_reader(reader: Reader) -> object:
    return asdict(reader) if isinstance(reader, Principal) else reader.value


def is_open(acl: Acl) -> bool:
    """Whether everyone may see it."""
    return acl.public and not acl.deny and acl.tenant is None
