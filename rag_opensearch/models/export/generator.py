"""Exports a generator: a chat model, or T5 or BART, alone or inside a checkpoint of the paper."""

import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from transformers import AutoModelForSeq2SeqLM

from rag_opensearch.errors import ModelError
from rag_opensearch.models.build.checkpoint import Checkpoint
from rag_opensearch.models.build.graph import Weights
from rag_opensearch.models.build.models import token_rules
from rag_opensearch.models.build.probes import exchanges, finish
from rag_opensearch.models.build.seq2seq import ARCHITECTURES, GRAPHS, write_graphs
from rag_opensearch.models.export import checkpoints
from rag_opensearch.models.export.chat import CHAT_MODEL_TYPES, export_chat
from rag_opensearch.models.export.classifiers import export_extractive
from rag_opensearch.models.manifest import Seq2SeqManifest
from rag_opensearch.types import Tokens


def export_generator(out: str, name: str) -> None:
    folder, config = Path(out), checkpoints.load_config(name)
    if config.model_type in CHAT_MODEL_TYPES:
        export_chat(folder, name, config)
        return
    if any(each.endswith("ForQuestionAnswering") for each in config.architectures or ()):
        export_extractive(folder, name)
        return
    is_rag = config.model_type == "rag"
    kind = (config.generator if is_rag else config).model_type
    if kind not in ARCHITECTURES:
        raise ModelError(
            f"it is a {kind} model. Choose a T5 or BART generator, an extractive reader, or a "
            f"chat model of one of these types: {', '.join(CHAT_MODEL_TYPES)}."
        )
    if is_rag:
        composite, tokenizers = checkpoints.load_rag(name)
        model, tokenizer = composite.generator, tokenizers.generator
        settings = composite.generation_config
    else:
        model = checkpoints.load_weights(AutoModelForSeq2SeqLM, name)
        tokenizer, settings = checkpoints.load_tokenizer(name), model.generation_config

    checkpoints.save_tokenizer(tokenizer, folder / "tokenizer.json")
    manifest = Seq2SeqManifest(
        name=name,
        graphs=list(GRAPHS),
        max_input_tokens=checkpoints.max_tokens(tokenizer, model.config),
        max_positions=getattr(model.config, "max_position_embeddings", None),
        unknown_token=tokenizer.unk_token_id,
        rules=asdict(token_rules(settings.to_dict(), model.config.to_dict())),
    )
    if is_rag:
        manifest = _with_paper_format(manifest, config, tokenizers.question_encoder, folder)
    write_generator(folder, manifest, model)


def trainable_generator(name: str) -> Any:
    if checkpoints.load_config(name).model_type == "rag":
        return checkpoints.load_rag(name)[0].generator
    return checkpoints.load_weights(AutoModelForSeq2SeqLM, name)


def write_generator(folder: Path, manifest: Seq2SeqManifest, model: Any) -> None:
    """Write the graphs and the manifest into a folder that has the tokenizers."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        named = [*model.named_parameters(), *model.named_buffers()]
        save_file(
            {name: each.detach().contiguous() for name, each in named},
            file := Path(scratch, "model.safetensors"),
        )
        file.chmod((folder / "tokenizer.json").stat().st_mode)  # It was for its owner alone.
        weights = Weights(Checkpoint(file.parent), folder, "generator", link=True)
    write_graphs(folder, model.config.to_dict(), weights)
    reference = [
        _torch_rows(model, *each) for each in zip(*exchanges(folder, manifest), strict=True)
    ]
    finish(folder, manifest, np.concatenate(reference))


def _with_paper_format(
    manifest: Seq2SeqManifest, config: Any, question_tokenizer: Any, folder: Path
) -> Seq2SeqManifest:
    checkpoints.save_tokenizer(question_tokenizer, folder / "question.tokenizer.json")
    return replace(
        manifest,
        max_input_tokens=min(config.max_combined_length, manifest.max_input_tokens),
        mode="token" if "RagTokenForGeneration" in (config.architectures or []) else "sequence",
        paper_format={
            "prefix": config.generator.prefix or "",
            "title_separator": config.title_sep,
            "passage_separator": config.doc_sep,
            "tidy_spaces": question_tokenizer.clean_up_tokenization_spaces,
        },
    )


@torch.no_grad()
def _torch_rows(model: Any, prompt: Tokens, answer: Tokens) -> NDArray[np.float32]:
    """The distribution at every step of the answer."""
    fed = torch.tensor([[model.config.decoder_start_token_id, *answer[:-1]]])
    output = model(torch.tensor([prompt]), decoder_input_ids=fed, use_cache=False, return_dict=True)
    rows: NDArray[np.float32] = output.logits[0].log_softmax(-1).numpy()
    return rows
