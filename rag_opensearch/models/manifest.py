"""The description that an exported model's folder carries."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Final, Literal, Self

from rag_opensearch.errors import ModelError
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
