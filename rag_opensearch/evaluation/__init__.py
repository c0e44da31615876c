"""Score retrieval, answers, citations and latency on questions with known answers."""

from rag_opensearch.evaluation.intervals import Estimate
from rag_opensearch.evaluation.questions import Question, read_questions
from rag_opensearch.evaluation.report import Report
from rag_opensearch.evaluation.run import BASELINES, MODES, Method, evaluate

__all__ = [
    "BASELINES",
    "MODES",
    "Estimate",
    "Method",
    "Question",
    "Report",
    "evaluate",
    "read_questions",
]
