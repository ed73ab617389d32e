"""To sympy and back."""
