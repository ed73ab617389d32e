"""The chain rule as a sum over paths."""
