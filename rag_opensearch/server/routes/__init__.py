"""The routes, in a module for each right that they need."""
