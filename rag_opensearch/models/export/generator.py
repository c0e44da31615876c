"""Exports a generator: a chat model, or T5 or BART, alone or inside a checkpoint of the paper."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, GenerationConfig

from rag_opensearch.errors import ModelError
from rag_opensearch.models.export import checkpoints
from rag_opensearch.models.export.chat import CHAT_MODEL_TYPES, export_chat
from rag_opensearch.models.export.checkpoints import PROBE_TOKENS, PROBES, check_generator
from rag_opensearch.models.export.graphs import recording_ranges
from rag_opensearch.models.export.seq2seq import T5, Architecture, Bart, write_graphs
from rag_opensearch.models.manifest import Seq2SeqManifest
from rag_opensearch.models.onnx.extractive import export_extractive
from rag_opensearch.models.onnx.seq2seq import Seq2SeqModel, prompt_format
from rag_opensearch.models.protocols import TokenRules
from rag_opensearch.types import Tokens

_ARCHITECTURES: Final[dict[str, type[T5 | Bart]]] = {"t5": T5, "mt5": T5, "bart": Bart}


def export_generator(out: str, name: str) -> None:
    folder, config = Path(out), checkpoints.load_config(name)
    if config.model_type in CHAT_MODEL_TYPES:
        export_chat(folder, name, config)
        return
    if any(each.endswith("ForQuestionAnswering") for each in config.architectures or ()):
        export_extractive(folder, name, config)
        return
    is_rag = config.model_type == "rag"
    kind = (config.generator if is_rag else config).model_type
    if kind not in _ARCHITECTURES:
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
        tokenizer, settings = AutoTokenizer.from_pretrained(name), model.generation_config

    architecture: Architecture = _ARCHITECTURES[kind](model)
    checkpoints.save_tokenizer(tokenizer, folder / "tokenizer.json")
    manifest = Seq2SeqManifest(
        name=name,
        graphs=["encoder", "memory", "decoder"],
        max_input_tokens=checkpoints.input_limit(tokenizer, architecture.max_positions),
        max_positions=architecture.max_positions,
        unknown_token=tokenizer.unk_token_id,
        rules=asdict(token_rules(settings, model.config)),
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
    manifest.write(folder)
    architecture: Architecture = _ARCHITECTURES[model.config.model_type](model)
    prompt = prompt_format(folder, manifest).prompt
    prompts = [prompt(question, [(title, text)]) for question, title, text in PROBES]
    with recording_ranges(model) as ranges:
        answers, reference = zip(*(_torch_answer(model, tokens) for tokens in prompts), strict=True)
    write_graphs(folder, architecture, ranges)
    check_generator(folder, manifest, Seq2SeqModel, prompts, answers, np.concatenate(reference))


def token_rules(settings: Any, config: Any) -> TokenRules:
    """Translate transformers' generation settings."""
    stated_length = settings.max_length != GenerationConfig().max_length
    return TokenRules(
        end=config.eos_token_id,
        begin=config.bos_token_id,
        beams=settings.num_beams,
        max_tokens=settings.max_new_tokens
        # transformers' lengths count the start token.
        or (settings.max_length - 1 if stated_length else TokenRules.max_tokens),
        min_tokens=settings.min_new_tokens or max(settings.min_length - 1, 0),
        length_penalty=settings.length_penalty,
        early_stopping=settings.early_stopping,
        no_repeat_ngram=settings.no_repeat_ngram_size,
        banned=settings.bad_words_ids or [],
        forced_first=settings.forced_bos_token_id,
        forced_last=settings.forced_eos_token_id,
        start=config.decoder_start_token_id,
    )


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
def _torch_answer(model: Any, prompt: Tokens) -> tuple[Tokens, NDArray[np.float32]]:
    """The start of the greedy answer, and the distribution at every step."""
    encoded = model.get_encoder()(torch.tensor([prompt]), return_dict=True)
    fed = [model.config.decoder_start_token_id]
    while True:
        prefix = torch.tensor([fed])
        logits = model(encoder_outputs=encoded, decoder_input_ids=prefix, use_cache=False).logits[0]
        fed.append(int(logits[-1].argmax()))
        if fed[-1] == model.config.eos_token_id or len(fed) > PROBE_TOKENS:
            return tuple(fed[1:]), logits.log_softmax(-1).numpy()
