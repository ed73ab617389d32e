"""Stand between a module and its callers, and step out again."""

from collections.abc import Callable
from typing import Any

from torch import nn
from torch.compiler import is_dynamo_compiling

from exprgrad.watching.tensors import internals

Handler = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Interceptor:
    """Hands each call of one module to `handle(run, args, kwargs)`. Several may be chained."""

    def __init__(self, module: nn.Module, handle: Handler) -> None:
        self.module = module
        self.handle = handle
        self.earlier = vars(module).get(internals.CALL_OVERRIDE)  # another watch, or module.compile()
        self.run = self.earlier or internals.plain_call(module)
        self.met_compiler = False
        vars(module)[internals.CALL_OVERRIDE] = self

    @internals.never_compiled(callees=False)
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # Recording would split the compiled graph, and that changes both its speed and its rounding.
        if is_dynamo_compiling():
            return self.run(*args, **kwargs)
        if internals.compiler_callback() is not None:
            self.met_compiler = True
            return self.run(*args, **kwargs)
        return self.handle(self.run, args, kwargs)

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """Be None in a copy: recurrent and parametrized layers copy their whole __dict__."""
        return type(None), ()

    def remove(self) -> None:
        attributes = vars(self.module)
        outer = attributes.get(internals.CALL_OVERRIDE)
        if outer is self and self.earlier is None:
            del attributes[internals.CALL_OVERRIDE]
        elif outer is self:
            attributes[internals.CALL_OVERRIDE] = self.earlier
        while isinstance(outer, Interceptor):
            if outer.earlier is self:
                outer.earlier, outer.run = self.earlier, self.run
            outer = outer.earlier


def step_out_of_copy(copy: nn.Module) -> bool:
    """Of a module whose attributes were copied from another's. False if that is not watched."""
    is_watched = isinstance(vars(copy).get(internals.CALL_OVERRIDE), Interceptor)
    while isinstance(call := vars(copy).get(internals.CALL_OVERRIDE), Interceptor):
        vars(copy)[internals.CALL_OVERRIDE] = call.earlier
    return is_watched


def is_compiled(module: nn.Module) -> bool:
    """Whether the module is known to run under torch.compile."""
    call = vars(module).get(internals.CALL_OVERRIDE)
    while isinstance(call, Interceptor) and not call.met_compiler:
        call = call.earlier
    return call is not None or internals.compiled_inside(module) is not None
