import math

import pytest

import exprgrad as eg


@pytest.mark.parametrize(
    ("formula", "x", "words"),
    [
        ("2*sin(ln(x))", -1, "v₁ = ln v₀ is NaN: the logarithm of a negative number"),
        ("ln(x) + 1", 0, "v₁ = ln v₀ is infinite: the logarithm of 0"),
        ("1/(x - 1)", 1, "v₂ = 1/v₁ is infinite: it divides by zero"),
        ("x/x", 0, "v₁ = v₀/v₀ is NaN: it divides by zero"),
        ("x^0.5", -4, "no real fractional power"),
        ("exp(x)", 1000, "exp 1000 is too large"),
        ("asin(x)", 2, "between −1 and 1"),
        ("x + 1", math.nan, "The input x is NaN"),
        ("sqrt(x)", 0, "contribution of v₁ = √v₀ to v̄₀ is infinite"),
        ("(-2)^x", 2, "logarithm of the base"),
        ("sum(ln(x))", [1, -1, -2], "NaN in 2 of its 3 entries"),
        ("sum(relu(x))", [1, 0], "kink in some entries"),
        ("q = 2x; x", 1, "named step q is unused"),
    ],
)
def test_the_first_note_names_the_first_step_and_why(formula, x, words):
    t = eg.trace(formula, {"x": x})
    assert words in t.notes[0]
    assert f"Note: {t.notes[0]}" in str(t.table())


def test_an_infinity_and_the_nan_that_follows_each_get_a_note():
    notes = eg.trace("q = 1/x; q - q", {"x": 0}).notes
    assert "infinite" in notes[0] and "∞ − ∞ has no value" in notes[1]


def test_many_kinks_make_one_note():
    (note,) = eg.trace(" + ".join(["relu(x)"] * 50), {"x": 0}).notes
    assert note.endswith("and 45 more.")


def test_an_operand_that_does_not_move_cannot_spoil_a_tangent():
    t = eg.trace("x^n", {"x": -2, "n": 2})
    assert t.tangents("x")["y"] == t.grad["x"] == -4 and math.isnan(t.tangents("n")["y"])
    assert "does not move" in str(t.table("forward", wrt="x"))
