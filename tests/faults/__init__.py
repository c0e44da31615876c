"""The fault trials of `benchmarks/faults`, in small. One worker runs them, on one cluster."""
