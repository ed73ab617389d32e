"""Finding the bug in somebody else's autodiff engine. No torch.

engines/   how an engine is driven, and how that is guessed
checks/    the formulas that it is given, and what their failures mean
layers/    hand-written forward and backward pairs, against finite differences
reports/   findings, as text, HTML and Gradescope's results
files/     a student's file, in a process of its own
"""
