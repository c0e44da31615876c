"""Tiny random chat models, and tokenizers of the two kinds that such models come with."""

import string

import torch
import transformers as hf
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

END_OF_TEXT, START, END = 0, 1, 2
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n{% if enable_thinking is false %}<think></think>{% endif %}"
)
BRACKETS = (
    "<s>{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
    "{% elif m.role == 'assistant' %} {{ m.content }}</s>"
    "{% else %}{{ raise_exception('No system role') }}{% endif %}{% endfor %}"
)


def _wrapped(raw, special, template):
    raw.add_special_tokens(special)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=raw, eos_token=special[END], chat_template=template
    )


def byte_tokenizer(template=CHATML):
    """Like Qwen's: bytes, and markers that are added without being flagged special."""
    special = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    tokens = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet()), ')"', '."']
    vocabulary = {token: id_ for id_, token in enumerate(tokens)}
    raw = Tokenizer(models.BPE(vocabulary, [(")", '"'), (".", '"')]))
    raw.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    raw.decoder = decoders.ByteLevel()
    raw.add_tokens([AddedToken(marker, special=False) for marker in ("<think>", "</think>")])
    return _wrapped(raw, special, template)


def piece_tokenizer():
    """Like Mistral's: a space belongs to the word after it, and the first word gains one."""
    special = ["<unk>", "<s>", "</s>"]
    tokens = [*special, "▁", *string.printable, *(f"▁{x}" for x in string.ascii_letters)]
    merges = [("▁", x) for x in string.ascii_letters]
    raw = Tokenizer(models.BPE({token: id_ for id_, token in enumerate(tokens)}, merges))
    raw.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    raw.decoder = decoders.Metaspace(prepend_scheme="first", split=False)
    return _wrapped(raw, special, BRACKETS)


def config(kind, **options):
    sizes = {
        "vocab_size": 263,
        "hidden_size": 48,
        "intermediate_size": 40,
        "num_hidden_layers": 2,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": 2048,
        "initializer_range": 0.25,
        "eos_token_id": END,
    }
    return hf.AutoConfig.for_model(kind, **(sizes | options))


@torch.no_grad()
def model(kind, **options):
    torch.manual_seed(0)
    made = hf.AutoModelForCausalLM.from_config(config(kind, **options)).eval()
    # Biases start as zeros and norms as ones, which would hide an export that drops them.
    for weights in made.parameters():
        if weights.dim() == 1:
            weights += torch.randn_like(weights) / 4
    # Replies should end at different lengths.
    made.lm_head.weight[END] *= 3
    return made
