"""Tiny random checkpoints of the real classes, for numerical parity and for layouts."""

import json
import string
from pathlib import Path

import torch
import transformers as hf
from tokenizers import Tokenizer
from tokenizers.models import Unigram
from tokenizers.pre_tokenizers import ByteLevel

from rag_opensearch.models.build import models
from rag_opensearch.models.build.checkpoint import Checkpoint

BEGIN, PAD, END = 0, 1, 2
BERT_SIZES = {
    "vocab_size": 109,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "initializer_range": 0.2,
}


def byte_tokenizer(folder):
    folder.mkdir(parents=True, exist_ok=True)
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    (folder / "vocab.json").write_text(json.dumps({token: i for i, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    return hf.BartTokenizerFast(
        str(folder / "vocab.json"), str(folder / "merges.txt"), model_max_length=512
    )


def t5_tokenizer():
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *string.printable]
    unigram = Tokenizer(Unigram([(piece, -1.0) for piece in pieces], unk_id=3))
    return hf.T5TokenizerFast(tokenizer_object=unigram, extra_ids=0)


def letter_tokenizer(folder, kind=hf.BertTokenizerFast):
    folder.mkdir(parents=True, exist_ok=True)
    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    (folder / "vocab.txt").write_text("\n".join([*tokens, *(f"##{x}" for x in letters)]))
    return kind(str(folder / "vocab.txt"), model_max_length=512, clean_up_tokenization_spaces=True)


def bart():
    torch.manual_seed(0)
    config = hf.BartConfig(
        vocab_size=261,
        d_model=32,
        encoder_layers=2,
        decoder_layers=2,
        encoder_attention_heads=2,
        decoder_attention_heads=4,
        encoder_ffn_dim=48,
        decoder_ffn_dim=48,
        max_position_embeddings=512,
        init_std=0.25,
        scale_embedding=True,
        forced_eos_token_id=None,
    )
    model = hf.BartForConditionalGeneration(config).eval()
    # Answers should end at different lengths, and transformers does not score padding.
    model.final_logits_bias[0, END] = 3.0
    model.final_logits_bias[0, PAD] = -20.0
    return model


def t5(**options):
    torch.manual_seed(0)
    config = hf.T5Config(
        vocab_size=261,
        d_model=32,
        d_kv=6,
        d_ff=48,
        num_layers=2,
        num_heads=4,
        relative_attention_num_buckets=8,
        relative_attention_max_distance=12,
        pad_token_id=PAD,
        decoder_start_token_id=PAD,
        eos_token_id=END,
        **options,
    )
    return hf.T5ForConditionalGeneration(config).eval()


def bert(seed=0):
    torch.manual_seed(seed)
    return hf.BertModel(hf.BertConfig(**BERT_SIZES)).eval()


def dpr(kind, seed):
    torch.manual_seed(seed)
    return kind(hf.DPRConfig(**BERT_SIZES)).eval()


def rag(kind, generator, **settings):
    questions = dpr(hf.DPRQuestionEncoder, seed=1)
    config = hf.RagConfig.from_question_encoder_generator_configs(
        questions.config, generator.config, **settings
    )
    return kind(config, question_encoder=questions, generator=generator).eval()


def saved(folder, model, tokenizer):
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def exported(export, folder, name, **options):
    """Runs an export in this process, which has torch loaded already."""
    folder.mkdir(parents=True)
    export(str(folder), str(name), **options)
    return folder


def built(role, folder, name):
    """Builds a checkpoint's folder without torch."""
    assert Checkpoint(Path(name)).builds_as(role)
    return exported(getattr(models, f"build_{role}"), folder, name, source=str(name))


def assert_same_gradients(ours, reference, tolerance=1e-3):
    """As a share of the reference's whole gradient, which must not be zero."""
    found, expected = (
        torch.cat([(0 * p if p.grad is None else p.grad).flatten() for p in model.parameters()])
        for model in (ours, reference)
    )
    assert (found - expected).norm() < tolerance * expected.norm()
