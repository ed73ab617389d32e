"""A trace by line: each written line is one step, with one formula for each value that it reads.

contraction.py   merges the operations of each line, and adds up their contributions
derivatives.py   finds a line's formulas, by the chain rule on terms
algebra.py       simplifies them as a course would
"""
