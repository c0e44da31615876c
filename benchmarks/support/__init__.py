"""What the benchmarks share: the harness, synthetic vectors, peers and worker processes."""
