"""Worksheets, exercises and marking. All of it reads a trace's plain data, so marking needs no PyTorch."""
