"""Graphs and plots: a `Diagram` describes a graph, and one writer for each format draws it."""
