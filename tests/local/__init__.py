"""A package, so that its tests share one node and stop it when they are done."""
