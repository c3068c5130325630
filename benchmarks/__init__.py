"""Benchmarks beside the peers. Each suite is a module with `cases(device)`."""
