"""Fault trials, each with a check that can fail. Run: python -m benchmarks.faults --help"""
