"""Other systems, doing the same work as ours."""
