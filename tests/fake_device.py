"""An accelerator for machines that have none. Its data lies on the CPU, but it behaves as a device does:

- autograd runs its backward pass on a thread of the device's own;
- a CPU tensor that is no scalar cannot be mixed in, and `.numpy()` is refused;
- with `float64=False` it has no float64, like Apple's MPS.

    @on_fake_device(float64=False)
    def test_something():
        model, x = moved(nn.Linear(2, 2)), moved(torch.ones(2))  # or tensor.to(DEVICE), or device=DEVICE
        ...

A backend cannot be unregistered, so such tests run in one other process, which they share. Their arguments must
be picklable, so they may be parametrized, but take no fixtures other than `tmp_path`.
"""

import functools
import importlib
import multiprocessing
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import pytest
import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "fake"
DEVICE = f"{NAME}:0"
_register = getattr(backend_registration, "_setup_privateuseone_for_python_backend", None)
_CROSSING = {"copy_", "_to_copy", "index", "index_put", "index_put_", "_index_put_impl_"}  # may take CPU operands
_kernels = []  # a Library takes its kernels with it when it is collected


class DeviceTensor(torch.Tensor):
    """Says that it is on the device, and does each operation on a CPU tensor that it holds."""

    allows_float64 = True
    offences = []  # noqa: RUF012  (made on the device's thread, where raising would abort the process)
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        if values.dtype in (torch.float64, torch.complex128) and not cls.allows_float64:
            _refuse(TypeError(f"The device has no {values.dtype}."))
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, values.shape, values.stride(), values.storage_offset(), dtype=values.dtype, device=DEVICE
        )
        tensor.values_on_cpu = values
        return tensor

    def __repr__(self):
        return f"{self.values_on_cpu} on {DEVICE}"

    def tolist(self):
        return self.values_on_cpu.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        name, kwargs = operation.overloadpacket.__name__, dict(kwargs or {})
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        given = {id(getattr(tensor, "values_on_cpu", tensor)): tensor for tensor in tensors}
        if name not in _CROSSING and any(tensor.ndim and not isinstance(tensor, cls) for tensor in tensors):
            _refuse(RuntimeError(f"Expected all tensors to be on the same device, in {operation}."))
        leaves_device = kwargs.get("device") is not None and torch.device(kwargs["device"]).type != NAME
        if "device" in kwargs:
            kwargs["device"] = torch.device("cpu")
        args, kwargs = tree_map_only(cls, lambda tensor: tensor.values_on_cpu, (args, kwargs))
        result = operation(*args, **kwargs)
        if leaves_device:
            return result
        # An in-place operation returns the very tensor that it was given.
        return tree_map_only(torch.Tensor, lambda out: given[id(out)] if id(out) in given else cls(out), result)


def _refuse(error):
    if threading.current_thread() is threading.main_thread():
        raise error
    DeviceTensor.offences.append(f"{error}\n{''.join(traceback.format_stack(limit=8))}")


def moved(thing):
    """A tensor on the device, or the same module with its parameters and buffers there."""
    if isinstance(thing, torch.Tensor):
        return DeviceTensor(thing.detach().clone()).requires_grad_(thing.requires_grad)
    twins = {id(p): torch.nn.Parameter(moved(p.detach()), p.requires_grad) for p in thing.parameters()}
    twins.update((id(buffer), moved(buffer)) for buffer in thing.buffers())
    for module in thing.modules():
        for name, tensor in [*module._parameters.items(), *module._buffers.items()]:
            if tensor is not None:
                setattr(module, name, twins[id(tensor)])
    return thing


def install():
    """Register the backend in this process, for good."""

    def allocated(make):
        return lambda *sizes, dtype=None, **_: DeviceTensor(make(*sizes, dtype=dtype, device="cpu"))

    def copy_from(source, target, non_blocking=False):
        getattr(target, "values_on_cpu", target).copy_(getattr(source, "values_on_cpu", source))
        return target

    _register(NAME)
    library = torch.library.Library("aten", "IMPL")
    library.impl("empty.memory_format", allocated(torch.empty), "PrivateUse1")
    library.impl("empty_strided", allocated(torch.empty_strided), "PrivateUse1")
    library.impl("_copy_from", copy_from, "PrivateUse1")
    _kernels.append(library)
    getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]  # autocast asks
    torch.set_num_threads(1)


@functools.cache
def _process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=install)


def _run(module, name, float64, arguments):
    """In the other process. Returns a failure as text, since not every exception can be pickled."""
    DeviceTensor.allows_float64, DeviceTensor.offences = float64, []
    torch.manual_seed(0)
    try:
        getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    except BaseException:  # pytest's own failures are no Exceptions
        return traceback.format_exc()
    return "\n".join(DeviceTensor.offences[:3])


def on_fake_device(*, float64=True):
    """Run the test in the process that has the device."""

    def decorate(test):
        path = Path(test.__code__.co_filename).resolve().relative_to(Path(__file__).resolve().parents[1])

        @functools.wraps(test)
        def run(**arguments):
            if _register is None:
                pytest.skip(f"torch {torch.__version__} cannot define a device in Python")
            job = ".".join(path.with_suffix("").parts), test.__name__, float64, arguments
            try:
                failure = _process().submit(_run, *job).result(timeout=300)
            except BrokenProcessPool:
                _process.cache_clear()
                failure = "The process aborted, as it does when an exception is raised on the device's thread."
            if failure:
                pytest.fail(failure, pytrace=False)

        return run

    return decorate
