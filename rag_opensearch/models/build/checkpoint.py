"""A checkpoint's settings, and whether our graphs compute what transformers would from them."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from tokenizers import Tokenizer

from rag_opensearch.errors import ModelError
from rag_opensearch.models.manifest import Role

_BERTS: Final = ("bert", "xlm-roberta", "deberta-v2")
# Each class of tokenizer, and whether it gives its model token types.
_TOKENIZERS: Final = {
    "Bert": True,
    "DebertaV2": True,
    "PreTrained": True,
    "XLMRoberta": False,
    "T5": False,
    "MT5": False,
    "": False,
}
# Each setting that our graphs have one value of, with transformers' default.
_FIXED: Final[dict[str, dict[str, tuple[Any, Any]]]] = {
    "bert": {
        "hidden_act": ("gelu", "gelu"),
        "position_embedding_type": ("absolute", "absolute"),
        "is_decoder": (False, False),
        "pruned_heads": ({}, {}),
    },
    "deberta-v2": {
        "hidden_act": ("gelu", "gelu"),
        "pooler_hidden_act": ("gelu", "gelu"),
        "relative_attention": (True, False),
        "share_att_key": (True, False),
        "norm_rel_ebd": ("layer_norm", "none"),
        "position_biased_input": (False, True),
        "type_vocab_size": (0, 0),
        "conv_kernel_size": (0, 0),
        "max_relative_positions": (-1, -1),
        "embedding_size": (None, None),
    },
}
_POOLING_FLAGS: Final = {"pooling_mode_cls_token": "cls", "pooling_mode_mean_tokens": "mean"}
_PLAIN_TRANSFORMER: Final = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}
_TOKEN_LISTS: Final = ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens")
_NO_LIMIT: Final = 1e6
"""A tokenizer without a limit states 1e30."""


@dataclass(frozen=True)
class Checkpoint:
    folder: Path

    def read(self, file: str) -> Any:
        """What a JSON file holds. A file that is absent holds nothing."""
        try:
            return json.loads((self.folder / file).read_bytes())
        except FileNotFoundError:
            return {}
        except ValueError as error:
            raise ModelError(f"{self.folder / file} is no JSON ({error}).") from None

    @cached_property
    def config(self) -> dict[str, Any]:
        return dict(self.read("config.json"))

    @property
    def weight_files(self) -> list[Path]:
        if (whole := self.folder / "model.safetensors").exists():
            return [whole]
        with self._well_formed():
            shards = self.read("model.safetensors.index.json").get("weight_map", {}).values()
            return [self.folder / Path(shard).name for shard in sorted(set(shards))]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.folder / "tokenizer.json"))

    def copy_tokenizer(self, file: Path) -> None:
        shutil.copyfile(self.folder / "tokenizer.json", file)

    @property
    def max_tokens(self) -> int:
        return input_limit(self._stated_limit, self.config.get("max_position_embeddings"))

    @property
    def pooling(self) -> str | None:
        """`cls` or `mean`, if nothing else but normalising follows the transformer."""
        steps = [(e["type"].rpartition(".")[2], e["path"]) for e in self.read("modules.json")]
        config = self.read("1_Pooling/config.json")
        flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
        named = config.get("pooling_mode")
        modes = [named] if named else [_POOLING_FLAGS.get(flag) for flag in flags]
        is_plain = (
            steps[:2] == [("Transformer", ""), ("Pooling", "1_Pooling")]
            and [kind for kind, _ in steps[2:]] in ([], ["Normalize"])
            and config.get("include_prompt", True)
        )
        return modes[0] if is_plain and modes in (["cls"], ["mean"]) else None

    def builds_as(self, role: Role) -> bool:
        """False if it needs transformers. The weights need not be here yet."""
        if not (self.folder / "config.json").exists():
            raise ModelError(
                f"{self.folder} has no config.json, so it is no transformers checkpoint. Name a "
                "folder that `save_pretrained` wrote, or one role's folder of an export."
            )
        with self._well_formed():
            kind, heads = self.config.get("model_type"), self.config.get("architectures") or [""]
            if role == "generator":
                is_known = kind in ("t5", "mt5") and heads[0].endswith("ForConditionalGeneration")
            elif role == "encoder":
                is_known = kind in _BERTS and self._is_plain_encoder()
            else:
                is_known = kind in _BERTS and heads[0].endswith("ForSequenceClassification")
            return is_known and self._has_our_layers() and self._has_plain_tokenizer()

    @contextmanager
    def _well_formed(self) -> Iterator[None]:
        try:
            yield
        except ModelError:
            raise
        except Exception as error:  # Any field may hold anything, and tokenizers raises this class.
            raise ModelError(
                f"A JSON file of {self.folder} is malformed or unreadable ({error}). "
                "Save or fetch the checkpoint again."
            ) from None

    @property
    def _stated_limit(self) -> float:
        stated = self.read("tokenizer_config.json")
        return float(stated.get("model_max_length", stated.get("max_len")) or _NO_LIMIT)

    def _has_our_layers(self) -> bool:
        config, kind = self.config, self.config["model_type"]
        fixed = _FIXED.get("bert" if kind == "xlm-roberta" else kind, {})
        if kind == "deberta-v2" and not (
            set(config.get("pos_att_type") or ()) == {"c2p", "p2c"}
            and config.get("position_buckets", 0) > 0
        ):
            return False
        as_ours = all(config.get(key, default) == ours for key, (ours, default) in fixed.items())
        has_adapter = (self.folder / "adapter_config.json").exists()
        return (
            as_ours and not has_adapter and not config.keys() & {"auto_map", "quantization_config"}
        )

    def _has_plain_tokenizer(self) -> bool:
        """transformers lets tokenizer_config.json overrule tokenizer.json."""
        stated, model = self.read("tokenizer_config.json"), self.config["model_type"]
        named = stated.get("tokenizer_class") or self.config.get("tokenizer_class")
        kind = (named or "Bert" * (model == "bert")).partition("Tokenizer")[0]
        if kind not in _TOKENIZERS or not (self.folder / "tokenizer.json").exists():
            return False
        added = {token.content for token in self.tokenizer.get_added_tokens_decoder().values()}
        if not added.issuperset(self._declared_tokens()):
            return False
        if kind == "Bert":
            normalizer = self.tokenizer.normalizer
            for own, key, default in (
                ("lowercase", "do_lower_case", True),
                ("strip_accents", "strip_accents", None),
                ("handle_chinese_chars", "tokenize_chinese_chars", True),
            ):
                if getattr(normalizer, own, "") != stated.get(key, default):
                    return False
        # Our BERT takes the tokenizer's token types, and our XLM-RoBERTa takes none.
        if model in ("bert", "xlm-roberta") and any(self.tokenizer.encode("a", "b").type_ids):
            inputs = stated.get("model_input_names", ["token_type_ids"] * _TOKENIZERS[kind])
            if ("token_type_ids" in inputs) != (model == "bert"):
                return False
        return stated.get("add_prefix_space") is None

    def _declared_tokens(self) -> list[str]:
        """Those that transformers adds to the tokenizer as it loads."""
        tokens = [*self.read("added_tokens.json")]
        for file in ("tokenizer_config.json", "special_tokens_map.json"):
            for key, value in self.read(file).items():
                if key.endswith("_token") and isinstance(value, str | dict):
                    tokens.append(value)
                elif key in _TOKEN_LISTS and value:
                    tokens += value.values() if isinstance(value, dict) else value
        return [token["content"] if isinstance(token, dict) else token for token in tokens]

    def _is_plain_encoder(self) -> bool:
        model = self.read("config_sentence_transformers.json")
        own = dict(self.read("sentence_bert_config.json"))
        has_limit = own.pop("max_seq_length", None) or (own and self._stated_limit < _NO_LIMIT)
        return (
            self.pooling is not None
            and bool(has_limit)
            and all(value == _PLAIN_TRANSFORMER.get(key) for key, value in own.items() if value)
            and model.get("model_type", "SentenceTransformer") == "SentenceTransformer"
            and model.get("similarity_fn_name") in (None, "cosine", "dot")
            and not model.get("truncate_dim")
        )


def input_limit(stated: float | None, positions: int | None) -> int:
    stated = stated if stated and stated < _NO_LIMIT else 512
    return int(min(stated, positions or stated))
