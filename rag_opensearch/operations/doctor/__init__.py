"""Checking an index and its cluster, and repairing what is safe to repair."""

from rag_opensearch.operations.doctor.findings import Diagnosis, Finding
from rag_opensearch.operations.doctor.run import examine

__all__ = ["Diagnosis", "Finding", "examine"]
