"""What users read: calls, the history, the table, plots, the graph and TensorBoard."""
