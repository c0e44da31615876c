"""Checking an index and its cluster, and repairing what is safe to repair."""

from rag_opensearch.operations.doctor.examination import examine
from rag_opensearch.operations.doctor.findings import Diagnosis, Finding

__all__ = ["Diagnosis", "Finding", "examine"]
