"""A module for each family of ops: its public functions and their gradients."""
