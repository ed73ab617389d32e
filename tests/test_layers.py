"""Imports point downward only, as docs/architecture.md says."""

import ast
from pathlib import Path

import pytest

import exprgrad

PACKAGE = Path(exprgrad.__file__).parent
LEVELS = [
    {"core"},
    {"notation"},
    {"capture", "views"},
    {"nodes", "formula"},
    {"analysis", "classroom", "watching"},
    {"api"},
    {"cli"},
]
LEVEL = {name: number for number, names in enumerate(LEVELS) for name in names}


def imports(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_package_has_a_level():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LEVEL)


@pytest.mark.parametrize("layer", sorted(LEVEL))
def test_imports_point_downward(layer):
    used = {name.split(".")[1] for name in imports(layer) if name.startswith("exprgrad.")} - {layer, "__version__"}
    assert [name for name in used if LEVEL.get(name, len(LEVELS)) >= LEVEL[layer]] == []


@pytest.mark.parametrize("layer", ["core", "views"])
def test_no_torch(layer):
    assert [name for name in imports(layer) if name.split(".")[0] == "torch"] == []
