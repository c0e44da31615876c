"""`Index`, and the long jobs on one: folders, attach, sync, reindex and doctor."""
