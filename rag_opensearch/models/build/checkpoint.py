"""A checkpoint's settings, and whether our graphs compute what transformers would from them."""

import json
import shutil
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Final

from tokenizers import Tokenizer

from rag_opensearch.errors import ModelError
from rag_opensearch.models.manifest import Role

_BERTS: Final = ("bert", "xlm-roberta", "deberta-v2")
_TOKENIZERS: Final = ("", "Bert", "XLMRoberta", "DebertaV2", "T5", "MT5", "PreTrained")
# Each setting that our graphs have one value of, with transformers' default.
_FIXED: Final[dict[str, dict[str, tuple[Any, Any]]]] = {
    "bert": {
        "hidden_act": ("gelu", "gelu"),
        "position_embedding_type": ("absolute", "absolute"),
        "is_decoder": (False, False),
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
        shards = self.read("model.safetensors.index.json").get("weight_map", {}).values()
        return [self.folder / Path(shard).name for shard in sorted(set(shards))]

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.from_file(str(self.folder / "tokenizer.json"))

    def copy_tokenizer(self, file: Path) -> None:
        shutil.copyfile(self.folder / "tokenizer.json", file)

    @property
    def max_tokens(self) -> int:
        stated = self.read("tokenizer_config.json").get("model_max_length")
        return input_limit(stated, self.config.get("max_position_embeddings"))

    @property
    def pooling(self) -> str | None:
        """`cls` or `mean`, if nothing else but normalising follows the transformer."""
        steps = [(e["type"].rpartition(".")[2], e["path"]) for e in self.read("modules.json")]
        config = self.read("1_Pooling/config.json")
        flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
        modes = [_POOLING_FLAGS.get(flag) for flag in flags] or [config.get("pooling_mode")]
        is_plain = (
            steps[:2] == [("Transformer", ""), ("Pooling", "1_Pooling")]
            and [kind for kind, _ in steps[2:]] in ([], ["Normalize"])
            and config.get("include_prompt", True)
        )
        return modes[0] if is_plain and modes in (["cls"], ["mean"]) else None

    def builds_as(self, role: Role) -> bool:
        """False if it needs transformers. The weights need not be here yet."""
        kind, heads = self.config.get("model_type"), self.config.get("architectures") or [""]
        if role == "generator":
            is_known = kind in ("t5", "mt5") and heads[0].endswith("ForConditionalGeneration")
        elif role == "encoder":
            is_known = kind in _BERTS and self._is_plain_encoder()
        else:
            is_known = kind in _BERTS and heads[0].endswith("ForSequenceClassification")
        return is_known and self._has_our_layers() and self._has_plain_tokenizer()

    def _has_our_layers(self) -> bool:
        config, kind = self.config, self.config["model_type"]
        fixed = _FIXED.get("bert" if kind == "xlm-roberta" else kind, {})
        if kind == "deberta-v2" and not (
            set(config.get("pos_att_type") or ()) == {"c2p", "p2c"}
            and config.get("position_buckets", 0) > 0
        ):
            return False
        as_ours = all(config.get(key, default) == ours for key, (ours, default) in fixed.items())
        return as_ours and not config.keys() & {"auto_map", "quantization_config"}

    def _has_plain_tokenizer(self) -> bool:
        """transformers lets tokenizer_config.json overrule tokenizer.json."""
        stated = self.read("tokenizer_config.json")
        kind = (stated.get("tokenizer_class") or "").partition("Tokenizer")[0]
        if kind not in _TOKENIZERS or not (self.folder / "tokenizer.json").exists():
            return False
        added = [token["content"] for token in stated.get("added_tokens_decoder", {}).values()]
        if None in map(self.tokenizer.token_to_id, [*added, *self.read("added_tokens.json")]):
            return False
        if kind == "Bert" or (not kind and self.config["model_type"] == "bert"):
            normalizer = self.tokenizer.normalizer
            for own, key, default in (
                ("lowercase", "do_lower_case", True),
                ("strip_accents", "strip_accents", None),
                ("handle_chinese_chars", "tokenize_chinese_chars", True),
            ):
                if getattr(normalizer, own, "") != stated.get(key, default):
                    return False
        return stated.get("add_prefix_space") is None and "token_type_ids" in stated.get(
            "model_input_names", ["token_type_ids"]
        )

    def _is_plain_encoder(self) -> bool:
        model, own = self.read("config_sentence_transformers.json"), "sentence_bert_config.json"
        unusual = {key for key, value in self.read(own).items() if value} - {
            "max_seq_length",
            "transformer_task",
            "modality_config",
            "module_output_name",
        }
        return (
            self.pooling is not None
            and not unusual
            and model.get("model_type", "SentenceTransformer") == "SentenceTransformer"
            and model.get("similarity_fn_name") in (None, "cosine", "dot")
            and not model.get("truncate_dim")
        )


def input_limit(stated: float | None, positions: int | None) -> int:
    # A tokenizer without a limit reports 1e30.
    stated = stated if stated and stated < 1e6 else 512
    return int(min(stated, positions or stated))
