"""The query encoder, learning or frozen."""

from dataclasses import replace
from pathlib import Path
from typing import Final

import torch
from torch import Tensor

from rag_opensearch.models.encoder import Encoder
from rag_opensearch.models.export.encoder import question_side, write_query_encoder
from rag_opensearch.settings import Device
from rag_opensearch.training.learning.learner import Learner
from rag_opensearch.training_options import Training

_RATE: Final = 2e-5
_LORA_RATE: Final = 2e-4


class FrozenEncoder:
    def __init__(self, served: Encoder) -> None:
        self._served = served

    def vector(self, question: str) -> Tensor:
        return torch.from_numpy(self._served.encode_questions([question])[0])


class LearningEncoder(Learner):
    def __init__(self, served: Encoder, options: Training, device: Device) -> None:
        self._served, self._side = served, question_side(served.manifest)
        rate = options.encoder_rate or (_LORA_RATE if options.lora else _RATE)
        super().__init__(self._side.model, options.lora, rate, device)

    def vector(self, question: str) -> Tensor:
        tokens = self._served.question_tokens(question)
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
        }
        names = self._side.tokenizer.model_input_names
        features = {name: torch.tensor([given[name]], device=self.device) for name in names}
        return self._side.compute(features)[0].cpu()

    def export(self, folder: Path, weight: float) -> None:
        self.finish()
        manifest = replace(self._served.manifest, trained={"weight": weight})
        write_query_encoder(folder, self._served.folder, manifest, self._side)
