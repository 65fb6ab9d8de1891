"""The default strategy, in which the model chooses the cells to probe and the rows to rescore."""
