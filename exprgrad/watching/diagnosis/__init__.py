"""What is wrong with the gradients, in words. `findings` gathers it from the other files, one for each kind."""

from exprgrad.watching.diagnosis.findings import Diagnosis, diagnose

__all__ = ["Diagnosis", "diagnose"]
