"""The description that an exported model's folder carries."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Final, Literal, Self

from rag_opensearch.acl import UNRESTRICTED, Acl, Asker, Principal, StoredAcl
from rag_opensearch.errors import ModelError
from rag_opensearch.models.prompts import Task
from rag_opensearch.types import Mode

FORMAT: Final = 1
CHAT_FORMAT: Final = 2
TRAINED_FORMAT: Final = 3
"""Format 1 with `trained`, which no earlier release may ignore."""
MANIFEST: Final = "rag-model.json"

Role = Literal["encoder", "reranker", "generator"]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    role: ClassVar[Role]
    format: ClassVar[int] = FORMAT

    name: str
    max_input_tokens: int
    graphs: list[str]
    int8_drift: float = 0.0
    """How far int8 moved the outputs at export. `precision.MAX_DRIFT` gives the units."""
    trained: dict[str, Any] | None = None
    """What `train` recorded: a generator's `Trained`, or a query encoder's `weight`."""

    def write(self, folder: Path) -> None:
        fields = {"format": TRAINED_FORMAT, "role": self.role, **asdict(self)}
        if self.trained is None:
            fields["format"] = self.format
            del fields["trained"]
        (folder / MANIFEST).write_text(json.dumps(fields, indent=2))

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            fields = json.loads((folder / MANIFEST).read_bytes())
            if (role := fields.pop("role")) != cls.role:
                raise ModelError(f"{folder} holds the {role}. Name a folder with the {cls.role}.")
            if (version := fields.pop("format")) != TRAINED_FORMAT:
                check_format(version, folder, cls.format)
            elif not fields["trained"]:
                raise KeyError("trained")
            return cls(**fields)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(folder, error) from None


@dataclass(frozen=True, kw_only=True)
class EncoderManifest(Manifest):
    """With a `query` graph beside `passage`, questions have an encoder of their own."""

    role: ClassVar[Role] = "encoder"

    fingerprint: str
    dimension: int
    query_encoder: str | None
    query_prefix: str
    passage_prefix: str
    title_as_pair: bool
    unit_vectors: bool


@dataclass(frozen=True, kw_only=True)
class RerankerManifest(Manifest):
    role: ClassVar[Role] = "reranker"


@dataclass(frozen=True, kw_only=True)
class GeneratorManifest(Manifest):
    role: ClassVar[Role] = "generator"

    max_positions: int | None
    """The length past which the architecture has no position embeddings."""
    unknown_token: int | None
    rules: dict[str, Any]
    """The fields of `TokenRules`."""
    mode: Mode = "sequence"
    paper_format: dict[str, Any] | None = None
    """For the paper's checkpoints, the fields of `PaperFormat`."""


@dataclass(frozen=True, kw_only=True)
class ChatManifest(Manifest):
    """A decoder-only generator."""

    role: ClassVar[Role] = "generator"
    format: ClassVar[int] = CHAT_FORMAT

    max_positions: int
    """Of a prompt and its reply together."""
    max_reply_tokens: int
    end_tokens: list[int]
    template: dict[str, list[int | str]]
    """The fields of `Template`."""


def holds_chat_model(folder: Path) -> bool:
    try:
        return bool(json.loads((folder / MANIFEST).read_bytes())["format"] == CHAT_FORMAT)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder, error) from None


def check_format(version: object, folder: Path, expected: int = FORMAT) -> None:
    if version != expected:
        raise ModelError(
            f"{folder} has model format {version}, which this release does not read. "
            "Upgrade rag-opensearch, or export the models again."
        )


def graph_path(folder: Path, graph: str, precision: str) -> Path:
    return folder / f"{graph}.{precision}.onnx"


def damaged(folder: Path, cause: Exception) -> ModelError:
    return ModelError(
        f"The exported model in {folder} cannot be read ({cause}). "
        "Delete that folder and export the model again."
    )


# ~ What a trained generator has seen, and so whom it may answer.


@dataclass(frozen=True)
class Trained:
    reader: Asker
    """Whose passages it was trained on."""
    restricted: bool
    """Whether any of them was hidden from someone."""
    task: Task
    denied: frozenset[str] = frozenset()
    """The entries of their ACLs' deny lists."""

    @property
    def stored(self) -> dict[str, Any]:
        reader = stored_reader(self.reader)
        return {**vars(self), "reader": reader, "denied": sorted(self.denied)}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Self:
        named = stored["reader"]
        reader = UNRESTRICTED if named == UNRESTRICTED.value else Principal(**named)
        restricted, denied = stored["restricted"] is not False, frozenset(stored["denied"])
        return cls(reader, restricted, stored["task"], denied)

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
        own = self.reader.tenant if isinstance(self.reader, Principal) else None
        within = replace(shared, tenant=shared.tenant or own)
        denials = StoredAcl(deny=self.denied, public=True)
        return within.access(asker).visible and denials.access(asker).visible

    def _is_trainer(self, asker: Principal) -> bool:
        """One who has left a group since has lost what that group could see."""
        trainer = self.reader
        return (
            isinstance(trainer, Principal)
            and (asker.user, asker.tenant) == (trainer.user, trainer.tenant)
            and set(asker.groups) >= set(trainer.groups)
        )


def stored_reader(reader: Asker) -> object:
    return asdict(reader) if isinstance(reader, Principal) else reader.value


def is_open(acl: Acl) -> bool:
    """Whether everyone may see it."""
    return acl.public and not acl.deny and acl.tenant is None
