"""Tests on a real node with OpenSearch's security plugin."""
