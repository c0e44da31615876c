"""The benchmarks, a module each. `python -m benchmarks` lists them."""
