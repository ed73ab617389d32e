"""Tables: a `Grid` describes one, and each writer in `formats` sets it."""
