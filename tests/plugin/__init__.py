"""A package, so that its nodes stop when its last test ends."""
