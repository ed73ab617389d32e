"""Every tensor rule against PyTorch."""

import pytest

from exprgrad.core.rules import RULES
from tests.rules import oracle
from tests.rules.cases import CASES
from tests.support import randn


@pytest.mark.parametrize(("name", "function", "shapes"), CASES)
def test_tensor_rule(name, function, shapes):
    values = [randn(*shape, seed=number) for number, shape in enumerate(shapes)]
    t = oracle.traced(function, values)
    assert t.steps[-1].rule.name == name
    oracle.check_backward(t)
    oracle.check_forward(t, function, values)
    oracle.check_reruns(t)
    oracle.check_program(t)
    if all(step.rule.typed for step in t.steps if step.operands):
        oracle.check_reading_back(t)
    oracle.check_second_order(function, values)
    assert t.cost().forward >= 0


def test_every_tensor_rule_has_a_case():
    only_in_rules = {name for name, rule in RULES.items() if not rule.typed}  # which the cases of others evaluate
    assert {name for name, rule in RULES.items() if rule.pullback} - only_in_rules <= {case[0] for case in CASES}
