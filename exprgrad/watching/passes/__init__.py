"""Finished passes as plain data, and the log that remembers them."""
