"""Loads a checkpoint in transformers, at its pinned revision if it has one."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoConfig, AutoTokenizer, RagTokenForGeneration, RagTokenizer

from rag_opensearch.errors import ModelError
from rag_opensearch.models.build.checkpoint import input_limit
from rag_opensearch.models.hub import REVISIONS


def source_of(name: str) -> dict[str, Any]:
    return {"revision": REVISIONS.get(name), "trust_remote_code": False}


def load_config(name: str) -> Any:
    try:
        return AutoConfig.from_pretrained(name, **source_of(name))
    except (OSError, ValueError) as error:
        raise ModelError(
            "it is no transformers checkpoint that this machine can reach. Check the name and "
            f"the network, or use a folder. ({str(error).splitlines()[0][:300]})"
        ) from None


def without_jit() -> AbstractContextManager[Any]:
    """transformers decorates DeBERTa's helpers with `torch.jit.script`, which torch has dropped."""
    return patch("torch.jit.script", lambda function: function, create=True)


def load_weights(model_class: Any, name: str, dtype: torch.dtype | str = torch.float32) -> Any:
    """Missing weights are refused, as transformers would fill them at random."""
    with without_jit():
        model, report = model_class.from_pretrained(
            name, dtype=dtype, output_loading_info=True, **source_of(name)
        )
    if missing := report["missing_keys"]:
        raise ModelError(
            f"it lacks weights that a {type(model).__name__} needs, such as {missing[0]}. "
            "Choose a model that was trained for this role."
        )
    return model.eval()


def load_rag(name: str) -> tuple[Any, Any]:
    """The paper's model and tokenizer. Each has a `question_encoder` and a `generator`."""
    # Both RAG classes have the same weights. This one also loads the generation settings.
    return load_weights(RagTokenForGeneration, name), RagTokenizer.from_pretrained(name)


def load_tokenizer(name: str) -> Any:
    return AutoTokenizer.from_pretrained(name, **source_of(name))


def save_tokenizer(tokenizer: Any, file: Path) -> None:
    if not getattr(tokenizer, "is_fast", False):
        raise ModelError("it has no tokenizer that the tokenizers library runs. Choose another.")
    tokenizer.backend_tokenizer.save(str(file))


def max_tokens(tokenizer: Any, config: Any) -> int:
    return input_limit(tokenizer.model_max_length, getattr(config, "max_position_embeddings", None))
