"""Reading an index that is not ours, and remembering what was seen in it."""
