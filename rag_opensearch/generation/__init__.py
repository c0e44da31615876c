"""RAG-Sequence and RAG-Token (Lewis et al. 2020, section 2), in NumPy and in log space."""
