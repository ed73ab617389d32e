"""How a trace is written: its symbols, its numbers, its statements and its notes."""
