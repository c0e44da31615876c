"""The part of training that runs in torch."""
