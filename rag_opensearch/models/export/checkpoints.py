"""Opens checkpoints, including the parts of the paper's composite ones."""

from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, RagTokenForGeneration, RagTokenizer

from rag_opensearch.errors import ModelError


def load_config(name: str) -> Any:
    try:
        return AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise ModelError(
            "it is no transformers checkpoint that this machine can reach. Check the name and "
            f"the network, or use a folder. ({str(error).splitlines()[0][:300]})"
        ) from None


def load_weights(model_class: Any, name: str) -> Any:
    """Refuses a checkpoint that lacks weights, which transformers would fill at random."""
    model, report = model_class.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    if missing := report["missing_keys"]:
        raise ModelError(
            f"it lacks weights that a {type(model).__name__} needs, such as {missing[0]}. "
            "Choose a model that was trained for this role."
        )
    return model.eval()


def load_rag(name: str) -> tuple[Any, Any]:
    """The model and the tokenizer each have a `question_encoder` and a `generator`."""
    # Both RAG classes have the same weights. This one also loads the generation settings.
    return load_weights(RagTokenForGeneration, name), RagTokenizer.from_pretrained(name)


def save_tokenizer(tokenizer: Any, file: Path) -> None:
    if not getattr(tokenizer, "is_fast", False):
        raise ModelError("it has no tokenizer that the tokenizers library runs. Choose another.")
    tokenizer.backend_tokenizer.save(str(file))


def input_limit(tokenizer: Any, positions: int | None) -> int:
    # A tokenizer without a limit reports 1e30.
    stated = tokenizer.model_max_length if tokenizer.model_max_length < 1e6 else 512
    return int(min(stated, positions or stated))
