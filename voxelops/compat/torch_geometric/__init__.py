"""Patches for PyTorch Geometric. Before 2.8, its point functions call torch_cluster's drop-in."""
