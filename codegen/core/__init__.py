"""The declaration of ops: their arguments, results, shapes and types, and the targets."""
