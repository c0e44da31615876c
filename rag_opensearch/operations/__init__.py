"""Long jobs on a whole index: attach, sync, reindex and doctor."""
