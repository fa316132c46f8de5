"""Tables and figures, from result records alone: nothing here imports torch."""
