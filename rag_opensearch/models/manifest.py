"""The description in an exported model's folder."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Final, Literal, Self

from rag_opensearch.errors import ModelError
from rag_opensearch.types import Mode

FORMAT: Final = 5
"""Of a model's folder, and of a bundle of them. 5 added the checker."""
MANIFEST: Final = "rag-model.json"

Role = Literal["encoder", "reranker", "generator", "checker"]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    role: ClassVar[Role]
    kind: ClassVar[str]
    """Names the back end that loads it."""

    name: str
    max_input_tokens: int
    graphs: list[str]
    int8_drift: float = 0.0
    """How far int8 moved the outputs at export. `runtime.MAX_DRIFT` gives the units."""
    trained: dict[str, Any] | None = None
    """What `train` recorded: a generator's `Trained`, or a query encoder's `weight`."""

    def write(self, folder: Path) -> None:
        fields = {"format": FORMAT, "role": self.role, "kind": self.kind, **asdict(self)}
        fields["trained"] = self.trained or False
        (folder / MANIFEST).write_text(json.dumps(fields, indent=2))

    @classmethod
    def read(cls, folder: Path) -> Self:
        fields = read_manifest(folder, cls.role)
        try:
            if (kind := fields.pop("kind")) != cls.kind:
                raise ValueError(f"it is a {kind} model")
            return cls(**fields)
        except (ValueError, TypeError) as error:
            raise damaged(folder, error) from None


@dataclass(frozen=True, kw_only=True)
class EncoderManifest(Manifest):
    """With a `query` graph beside `passage`, questions have an encoder of their own."""

    role: ClassVar[Role] = "encoder"
    kind: ClassVar[str] = "encoder"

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
    kind: ClassVar[str] = "reranker"


@dataclass(frozen=True, kw_only=True)
class CheckerManifest(Manifest):
    """Its graph gives the logits of entailment, contradiction and neutral, in that order."""

    role: ClassVar[Role] = "checker"
    kind: ClassVar[str] = "inference"


@dataclass(frozen=True, kw_only=True)
class Seq2SeqManifest(Manifest):
    role: ClassVar[Role] = "generator"
    kind: ClassVar[str] = "seq2seq"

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
    kind: ClassVar[str] = "chat"

    max_positions: int
    """Of a prompt and its reply together."""
    max_reply_tokens: int
    end_tokens: list[int]
    template: dict[str, list[int | str]]
    """The fields of `Template`."""


def read_manifest(folder: Path, role: Role) -> dict[str, Any]:
    """The manifest's fields as the newest format has them, without `format` and `role`."""
    try:
        fields: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        if (held := fields.pop("role")) != role:
            raise ModelError(f"{folder} holds the {held}. Name a folder with the {role}.")
        version = fields.pop("format")
        check_format(version, folder)
        # Format 1 was a plain model, 2 a chat model and 3 a trained one.
        if version < 4:
            fields["kind"] = "chat" if version == 2 else {"generator": "seq2seq"}.get(role, role)
        if version < 3:
            fields.setdefault("trained", False)
        # A generator that has lost this record must not pass for untrained, and answer anyone.
        if not fields["trained"] and (version == 3 or fields["trained"] is not False):
            raise KeyError("trained")
        return fields | {"kind": str(fields["kind"]), "trained": fields["trained"] or None}
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(folder, error) from None


def check_format(version: object, folder: Path) -> None:
    if version not in range(1, FORMAT + 1):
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
