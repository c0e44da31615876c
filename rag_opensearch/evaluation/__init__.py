"""Score retrieval, answers, citations and latency on questions with known answers."""

from rag_opensearch.evaluation.calibrating import CalibrationReport, calibrate
from rag_opensearch.evaluation.destination import check_destination
from rag_opensearch.evaluation.gate import Gate
from rag_opensearch.evaluation.intervals import Estimate
from rag_opensearch.evaluation.page import write_html
from rag_opensearch.evaluation.questions import Question, read_questions
from rag_opensearch.evaluation.report import Report
from rag_opensearch.evaluation.run import BASELINES, MODES, Method, evaluate
from rag_opensearch.evaluation.saved import write_json

__all__ = [
    "BASELINES",
    "MODES",
    "CalibrationReport",
    "Estimate",
    "Gate",
    "Method",
    "Question",
    "Report",
    "calibrate",
    "check_destination",
    "evaluate",
    "read_questions",
    "write_html",
    "write_json",
]
