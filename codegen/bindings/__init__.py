"""What follows from the declarations, with one emitter for each consumer."""
