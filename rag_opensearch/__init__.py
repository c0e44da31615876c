"""Grounded, permission-aware answers for OpenSearch."""
