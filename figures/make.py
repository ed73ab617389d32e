"""Draws every figure in this folder again: python figures/make.py"""

import importlib
from pathlib import Path

FOLDER = Path(__file__).parent

if __name__ == "__main__":
    for script in sorted(FOLDER.glob("make_*.py")):
        importlib.import_module(script.stem).make(FOLDER)
