"""A smoke test of three model zoos on the drop-ins: `python -m benchmarks.zoo`."""
