"""The commands, and every result in every format."""

import json
import runpy
import subprocess
import sys

import pytest

import exprgrad as eg
from exprgrad.cli import main
from exprgrad.cli.commands.analysis import COMMANDS
from tests.analysis.expressions import AT, BAYDIN

POINT = [BAYDIN, "x1=2", "x2=5"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "shows"),
    [
        (["derivative", "--wrt", "x1"], "return v5, {'x1': x1_bar}"),
        (["jacobian", "--mode", "forward", "--sweeps"], "Forward Tangent"),
        (["jacobian", "--wrt", "x2,x1", "--format", "csv"], ",x2,x1"),
        (["hessian", "--digits", "5"], "−0.95892"),
        (["hessian", "--times", "x1=1", "--times", "x2=2", "--ascii"], "-0.918"),
        (["paths", "--wrt", "x2", "--most", "1"], "−0.284"),
        (["check"], "confirm every gradient"),
        (["swell", "--wrt", "x2"], "x₁ − cos x₂"),
        (["cost"], "1.60 for each"),
    ],
)
def test_each_command_on_a_formula_and_on_a_saved_trace(words, shows, capsys):
    eg.trace(BAYDIN, AT).save("t.json")
    for source in (POINT, ["t.json"]):
        assert main([words[0], *source, *words[1:]]) == 0
        assert shows in capsys.readouterr().out


def test_files(tmp_path, capsys):
    assert main(["derivative", *POINT, "-o", "f.py", "--graph", "f.svg"]) == 0
    assert runpy.run_path("f.py")["value_and_grad"](2, 5)[1]["x1"] == 5.5
    assert main(["check", "relu(x)", "x=0", "-o", "c.json", "--plot", "c.png"]) == 1
    assert json.loads((tmp_path / "c.json").read_text(encoding="utf-8"))["rows"][0]["verdict"] == "kink"
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["paths", *POINT, "-o", "p.csv"], "x1 or x2"),
        (["cost", *POINT, "-o", "c.csv", "--plot", "c.gif"], ".png"),
        (["cost", *POINT, "-o", "c.pdf", "--plot", "c.pdf"], "named twice"),
        (["check", "sqrt(x)", "x=0", "-o", "c.csv", "--plot", "c.png"], "not finite"),
        (["hessian", *POINT, "--times", "1,2"], "--times x1=1"),
        (["jacobian", *POINT, "--sweeps", "--format", "json"], "several tables"),
        (["jacobian"], "Give a formula"),
    ],
)
def test_bad_input_exits_2_and_writes_nothing(words, says, tmp_path, capsys):
    assert main(words) == 2
    assert says in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_help_needs_neither_torch_nor_numpy():
    script = f"""
import contextlib, sys
from exprgrad.cli import main
for command in {list(COMMANDS)}:
    with contextlib.suppress(SystemExit):
        main([command, "--help"])
sys.exit("numpy" in sys.modules or "torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout.count("usage:")) == (0, len(COMMANDS))


def test_a_name_stays_text_in_every_result(tmp_path):
    name = r"=<b>$\x_{&"
    x = eg.Var(name, 2)
    t = eg.trace(x * eg.sin(x))
    for result in (t.paths(), t.check(), t.swell(), t.cost(), eg.jacobian(t), eg.hessian(t), eg.hvp(t, v=[1])):
        assert "<b>" not in result.to("html") + result.to("markdown") + result._repr_html_()
        assert r"$\x" not in result.to("latex")
        assert not any(cell.startswith("=") for line in result.to("csv").splitlines() for cell in line.split(","))
        assert json.loads(result.to("json"))["rows"]
    for figure in (t.paths().graph(), t.program().graph(), t.check().plot(), t.swell().plot(), t.cost().plot()):
        figure.save("figure.svg")
        assert "<b>" not in (tmp_path / "figure.svg").read_text(encoding="utf-8")
