"""Terms, rules, the trace and the sweep. Nothing here imports torch."""
