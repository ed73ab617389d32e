"""The backward pass as a program: as operations, as nodes and as Python."""
