"""A whole class: its roster, its sheets, what it hands in, and its grades."""
