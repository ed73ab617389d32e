"""If one of these fails, PyTorch has changed a private name that watching/tensors/internals.py uses."""

import copy
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from exprgrad.watching.tensors import internals
from tests.watching.oracle import Net


def test_no_other_file_names_anything_private_to_pytorch():
    private = re.compile(r"(?:torch|nn|tensor|node|module|grad_fn|scaler)(?:\.\w+)*\._[a-zA-Z]")
    files = [path for path in Path(internals.__file__).parents[1].rglob("*.py") if path.name != "internals.py"]
    assert len(files) > 10
    assert [path.name for path in files if private.search(path.read_text(encoding="utf-8"))] == []


def test_nodes_are_numbered_as_they_are_made():
    x = torch.ones(2, requires_grad=True)
    first = internals.next_node_number()
    assert [internals.node_number(t.grad_fn) for t in (x * 2, x * 3)] == [first, first + 1]


def test_a_hook_knows_its_pass_and_its_node():
    y, events = torch.ones(2, requires_grad=True) * 2, []

    def hook(gradient):
        events.append((internals.backward_id() != internals.NO_BACKWARD, internals.running_node() is y.grad_fn))

    y.register_hook(lambda _: events.append("the user's"))
    internals.on_gradient(y, hook)
    y.sum().backward()
    assert events == ["the user's", (True, True)] and len(y._backward_hooks) == 1
    assert internals.backward_id() == internals.NO_BACKWARD


def test_the_call_override_runs_and_is_not_copied():
    layer = nn.ReLU()
    vars(layer)[internals.CALL_OVERRIDE] = lambda x: internals.plain_call(layer)(x) + 1
    assert layer(torch.zeros(())) == 1 and copy.deepcopy(layer)(torch.zeros(())) == 0


def test_views_versions_and_parameters():
    base = torch.zeros(4)
    view = base[1:].add_(1)
    assert internals.base_of(view) is base and internals.version_of(base) == 1
    assert list(internals.own_parameters(nn.Linear(1, 1))) == ["weight", "bias"]
    assert issubclass(nn.SyncBatchNorm, internals.BatchNorm) and issubclass(nn.Conv3d, internals.Convolution)


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_layer_can_tell_that_it_is_checkpointed(reentrant):
    seen = []

    def look(_, x):
        seen.append((internals.in_module_call(), internals.in_checkpoint(), internals.enclosing_functions()))
        return x * 2

    y = checkpoint(Net(look), torch.ones(2, requires_grad=True), use_reentrant=reentrant)
    assert seen == [(True, True, [y.grad_fn] * reentrant)]
    assert not internals.in_module_call() and not internals.in_checkpoint()


def test_a_batched_pass_can_be_told():
    x, seen = torch.ones(2, requires_grad=True), []
    x.register_hook(lambda _: seen.append(internals.in_batched_backward()))
    torch.autograd.grad(x * 2, x, torch.ones(2))
    torch.autograd.grad(x * 2, x, torch.eye(2), is_grads_batched=True)
    assert seen == [False, True]


def test_a_node_tells_its_shape_and_dimensions():
    x = nn.Parameter(torch.ones(2, 3))
    nodes = [y.grad_fn for y in (x.sum(-1), x.mean(), x.softmax(-2))]
    assert [internals.result_shape(node) for node in nodes] == [(2,), (), (2, 3)]
    assert [internals.dims_of(node, 2) for node in nodes] == [[1], [0, 1], [0]]
    assert internals.is_parameter_node(nodes[0].next_functions[0][0]) and not internals.is_parameter_node(nodes[0])


def test_a_modules_children_and_hooks():
    assert list(internals.own_modules(nn.Sequential(nn.ReLU()))) == ["0"]
    layer = nn.ReLU()
    layer.register_forward_hook(print)
    assert internals.forward_hooks(layer) == [print]


def test_the_wide_norm_and_the_loss_scale():
    assert internals.norms([torch.tensor([3e-30, 4e-30])], torch.float64)[0].item() == pytest.approx(
        5e-30, rel=1e-6, abs=0
    )
    scaler = torch.amp.GradScaler("cpu", init_scale=8.0)
    scaler.scale(torch.ones(()))
    assert internals.loss_scale(scaler).item() == 8


def test_transforms_and_the_compiler_can_be_told():
    assert torch.func.vmap(lambda x: x * internals.in_func_transform())(torch.ones(1)) == 1

    @internals.never_compiled(callees=False)
    def look():
        return internals.compiler_callback() is not None, torch.compiler.is_compiling()

    assert look() == (False, False) and torch.compile(look, backend="eager")() == (True, False)
    layer = nn.ReLU()
    compiled = torch.compile(layer, backend="eager")
    compiled(torch.ones(1))
    assert internals.compiled_inside(compiled) is layer and internals.compiler_was_used()
    torch.compiler.reset()


def test_a_loss_tells_its_reduction_and_weights_even_after_its_backward_pass():
    x, labels = torch.randn(2, 3, requires_grad=True), torch.tensor([0, 1])
    losses = [
        nn.functional.cross_entropy(x, labels, **options)
        for options in ({}, {"reduction": "sum"}, {"weight": torch.ones(3)})
    ]
    sum(losses).backward()
    assert [internals.loss_reduction(loss.grad_fn) for loss in losses] == [True, False, True]
    assert [internals.has_class_weights(loss.grad_fn) for loss in losses] == [False, False, True]


WITHOUT_EACH_NAME = """
import json, sys
from functools import reduce
import torch
from torch import nn

results = {}
for path in sys.argv[1:]:
    *owners, name = path.split(".")
    owner = reduce(getattr, owners[1:], torch)
    kept = getattr(owner, name)
    delattr(owner, name)
    for module in [module for module in sys.modules if module.startswith("exprgrad")]:
        del sys.modules[module]
    import exprgrad as eg
    assert eg.tap(x := torch.ones(2), "x") is x
    try:
        w = eg.watch(model := nn.Linear(2, 2))
    except eg.ExprgradError as error:
        results[path] = str(error) + "CHANGED" * ("_compiled_call_impl" in vars(model))
    else:
        setattr(owner, name, kept)  # PyTorch's own code may need it
        model(torch.ones(2)).sum().backward()
        w.close()
        results[path] = w[""][0].output_grad.tolist()
    setattr(owner, name, kept)
print(json.dumps(results))
"""


def test_a_missing_private_name_stops_only_the_watch_that_needs_it_and_names_the_version():
    always = [
        "torch.autograd._get_sequence_nr",
        "torch._C._current_graph_task_id",
        "torch._C._dispatch_key_parse",
        "torch.nn.modules.conv._ConvNd",
        "torch.autograd._engine_run_backward",
    ]
    never = ["torch._foreach_norm", "torch._C._dynamo"]
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT_EACH_NAME, *always, *never])
    for path, result in json.loads(printed).items():
        if path in always:
            assert f"needs {path}, which torch {torch.__version__} does not have" in result and "CHANGED" not in result
        else:
            assert result == [1, 1], path
