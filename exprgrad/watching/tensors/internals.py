"""Every private PyTorch name that watching relies on. tests/watching/test_internals.py checks each one."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from exprgrad.capture.frames import callers, inside_custom_function

AutogradNode = Any  # an autograd node; PyTorch has a class for each operation and no common base
Edge = tuple[AutogradNode, int]  # a node and which of its results: where one tensor's gradient is summed

_Function = TypeVar("_Function", bound=Callable[..., Any])
_frames: Any = torch._C._dynamo.eval_frame

# Autograd numbers its nodes as it makes them, so a range of numbers is "made during this call".
next_node_number: Callable[[], int] = torch.autograd._get_sequence_nr
# The running backward pass, or NO_BACKWARD. A module called during one is being recomputed.
backward_id: Callable[[], int] = torch._C._current_graph_task_id
NO_BACKWARD = -1
running_node: Callable[[], AutogradNode] = torch._C._current_autograd_node
in_func_transform: Callable[[], bool] = torch._C._are_functorch_transforms_active
# Not None anywhere under torch.compile, even in the plain Python between two compiled graphs.
compiler_callback: Callable[[], object] = getattr(_frames, "get_eval_frame_callback", lambda: None)

_VMAP_MODE = torch._C._dispatch_key_parse("VmapMode")
# As a subclass's __torch_function__, this makes every operation on it return a plain tensor.
plain_results: Any = torch._C._disabled_torch_function_impl

BatchNorm = nn.modules.batchnorm._BatchNorm
Convolution = nn.modules.conv._ConvNd

# nn.Module.__call__ runs this attribute, when set, in place of its hooks and forward. Unlike a forward hook
# it is left out of pickles and copies, and does not switch off TransformerEncoderLayer's fused kernel.
CALL_OVERRIDE = "_compiled_call_impl"


def plain_call(module: nn.Module) -> Callable[..., Any]:
    return module._call_impl


def own_parameters(module: nn.Module) -> dict[str, Any]:
    """The module's live table of parameters: many times quicker to read than named_parameters()."""
    table = module._parameters
    return table if isinstance(table, dict) else dict(table.items())  # TorchScript's is no dict


def own_modules(module: nn.Module) -> dict[str, Any]:
    """The module's live table of children."""
    table = module._modules
    return table if isinstance(table, dict) else dict(table.items())


def forward_hooks(module: nn.Module) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def in_batched_backward() -> bool:
    """Whether the running pass carries many gradients at once: is_grads_batched=True, or autograd.grad in vmap."""
    return in_func_transform() or torch._C._dispatch_tls_is_dispatch_key_included(_VMAP_MODE)


def keeping_version(tensor: Tensor) -> Any:
    """A context whose in-place changes to the tensor are not counted."""
    return torch.autograd.grad_mode._unsafe_preserve_version_counter(tensor)


def is_freed(node: AutogradNode) -> bool:
    """In older torch an autograd.Function's node dies with its results, and asking for its number then crashes."""
    try:
        node.name()
    except RuntimeError:
        return True
    return False


def node_number(node: AutogradNode) -> int:
    return node._sequence_nr()


def base_of(tensor: Tensor) -> Tensor | None:
    """The tensor that this one is a view of."""
    return tensor._base


def version_of(tensor: Tensor) -> int:
    """A count of the in-place changes to the tensor and to all its views."""
    return tensor._version


def node_of_plain_result(value: object, first_node: int) -> AutogradNode | None:
    """The node of an ordinary tensor that is no view and was made since `first_node`; else None."""
    if type(value) is not Tensor or value._base is not None or value.is_nested or value.is_meta:
        return None
    node = value.grad_fn
    return node if node is not None and node._sequence_nr() >= first_node else None


def on_gradient(tensor: Tensor, hook: Callable[[Tensor], None]) -> None:
    """Tensor.register_hook for a non-leaf, but only its node holds the hook: the tensor stays as it was."""
    users_hooks = tensor._backward_hooks
    tensor._backward_hooks = {0: hook}
    tensor.grad_fn._register_hook_dict(tensor)  # type: ignore[union-attr]
    tensor._backward_hooks = users_hooks


def after_backward(callback: Callable[[], None]) -> None:
    """Run `callback` when the running backward pass ends. If the pass fails, it is dropped instead."""
    torch.autograd.Variable._execution_engine.queue_callback(callback)


def wide_norm(tensor: Tensor) -> Tensor:
    """The norm summed in float64. On CUDA this casts as it reads, where vector_norm makes a copy."""
    return torch._foreach_norm([tensor], 2, dtype=torch.float64)[0]


def loss_scale(scaler: Any) -> Tensor:
    """A GradScaler's factor, left on its device: get_scale() would wait for the GPU."""
    return scaler._scale


def enclosing_functions() -> list[AutogradNode]:
    """The autograd Functions whose forward is running: this is how reentrant checkpointing calls a layer."""
    if not inside_custom_function():
        return []
    found = []
    for frame in callers():
        code = frame.f_code
        if code.co_name == "forward" and code.co_varnames[:1] == ("ctx",):
            context = frame.f_locals.get("ctx")
            if isinstance(context, torch._C._FunctionBase):
                found.append(context)
    return found


def in_checkpoint() -> bool:
    return any(
        frame.f_code.co_name == "checkpoint" and frame.f_globals["__name__"] == "torch.utils.checkpoint"
        for frame in callers()
    )


def in_module_call() -> bool:
    return any(frame.f_code is nn.Module._call_impl.__code__ for frame in callers())


def compiled_inside(module: nn.Module) -> nn.Module | None:
    """The original, if `module` is what torch.compile returned."""
    return dict(module._modules.items()).get("_orig_mod")  # TorchScript's table has no get()


def compiler_was_used() -> bool:
    converter = sys.modules.get("torch._dynamo.convert_frame")
    return converter is not None and bool(converter.input_codes.seen)


def never_compiled(*, callees: bool) -> Callable[[_Function], _Function]:
    """Keep torch.compile off a function. torch.compiler.disable would import the compiler, for seconds."""

    def mark(function: _Function) -> _Function:
        if hasattr(_frames, "set_code_exec_strategy"):
            skip, default = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
            strategy = _frames._FrameExecStrategy(skip, skip if callees else default)
            _frames.set_code_exec_strategy(function.__code__, strategy)
        else:  # torch 2.6
            _frames.skip_code(function.__code__)
        return function

    return mark
