"""Fine-tunes the query encoder and the generator on questions and their answers."""

from rag_opensearch.settings import Training
from rag_opensearch.training.data import read_examples
from rag_opensearch.training.report import TrainingReport
from rag_opensearch.training.run import train

__all__ = ["Training", "TrainingReport", "read_examples", "train"]
