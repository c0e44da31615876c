"""The routes. Those of one module need the same right."""
