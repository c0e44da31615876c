"""Fine-tunes the query encoder and the generator on questions and their answers."""

from rag_opensearch.training.examples import read_examples
from rag_opensearch.training.report import TrainingReport
from rag_opensearch.training.run import train
from rag_opensearch.training_options import Training

__all__ = ["Training", "TrainingReport", "read_examples", "train"]
