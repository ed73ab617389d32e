"""The formulas that an engine is given, and what their failures mean. `examination.py` has their order."""
