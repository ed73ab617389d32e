"""Small right engines, each driven in another way. `"1 - t * t"` is the rule that a test breaks."""

import textwrap

# A node with links (operand, partial), on which most of the interfaces below are built
_LINKED = """
import math
class Var:
    {init}
    def __add__(self, other):
        return {new}(self.{v} + other.{v}, [(self, 1.0), (other, 1.0)])
    def __mul__(self, other):
        return {new}(self.{v} * other.{v}, [(self, other.{v}), (other, self.{v})])
    def tanh(self):
        t = math.tanh(self.{v})
        return {new}(t, [(self, 1 - t * t)])
{members}
def walk(node, adjoint, add):
    add(node, adjoint)
    for operand, partial in node.links:
        walk(operand, adjoint * partial, add)
{rest}
"""
_PLAIN = "def __init__(self, value, links=()):\n        self.value, self.links, self.grad = value, links, 0.0"
_PUSH = "lambda node, g: setattr(node, 'grad', node.grad + g)"


def linked(members="", rest="", init=_PLAIN, v="value", new="Var"):
    members = textwrap.indent(textwrap.dedent(members), "    ")
    return _LINKED.format(init=init, members=members, rest=textwrap.dedent(rest), v=v, new=new)


_ON_TAPE = """
    def record(value, links):
        node = Var(value, links)
        {tape}.append(node)
        return node
    def sweep(rows, found):
        for node in reversed(rows):
            for operand, partial in node.links:
                found[id(operand)] = found.get(id(operand), 0.0) + partial * found.get(id(node), 0.0)
        return found
"""

_OPERATION_OBJECTS = """
import numpy as np
class Op:
    def __call__(self, *inputs):
        return Tensor.made_by(self, inputs)
class Tensor:
    def __init__(self, array, *, dtype="float32", requires_grad=True):
        self.cached, self.op, self.inputs, self.requires_grad = np.array(array, dtype=dtype), None, [], requires_grad
    @staticmethod
    def made_by(op, inputs):
        result = Tensor(op.compute(*[x.cached for x in inputs]))
        result.op, result.inputs = op, inputs
        return result
    @property
    def data(self):
        return Tensor(self.cached, requires_grad=False)
    def numpy(self):
        return self.cached
    def backward(self, out_grad=None):
        parts, order = {self: [out_grad or Tensor(np.ones(self.cached.shape))]}, []
        def visit(node):
            if node not in order:
                [visit(x) for x in node.inputs]
                order.append(node)
        visit(self)
        for node in reversed(order):
            node.grad = sum(parts[node][1:], parts[node][0])
            for x, g in zip(node.inputs, node.op.gradient(node.grad, node) if node.op else ()):
                parts.setdefault(x, []).append(g)
    def __add__(self, other):
        return EWiseAdd()(self, other)
    def __mul__(self, other):
        return EWiseMul()(self, other)
    def sum(self, axes=None):
        return Summation(axes)(self)
    def broadcast_to(self, shape):
        return BroadcastTo(shape)(self)
class EWiseAdd(Op):
    def compute(self, a, b):
        return a + b
    def gradient(self, g, node):
        return g, g
class EWiseMul(Op):
    def compute(self, a, b):
        return a * b
    def gradient(self, g, node):
        return g * node.inputs[1], g * node.inputs[0]
class Tanh(Op):
    def compute(self, a):
        return np.tanh(a)
    def gradient(self, g, node):
        t = node.cached
        return (g * Tensor(1 - t * t),)
class Summation(Op):
    def __init__(self, axes):
        self.axes = axes
    def compute(self, a):
        return a.sum(axis=self.axes)
    def gradient(self, g, node):
        kept = g.cached if self.axes is None else np.expand_dims(g.cached, self.axes)
        return (Tensor(kept).broadcast_to(node.inputs[0].cached.shape),)
class BroadcastTo(Op):
    def __init__(self, shape):
        self.shape = shape
    def compute(self, a):
        return np.broadcast_to(a, self.shape)
    def gradient(self, g, node):
        shape = node.inputs[0].cached.shape
        padded = (1,) * (len(self.shape) - len(shape)) + shape
        return (Tensor(g.cached.sum(tuple(at for at, n in enumerate(padded) if n == 1)).reshape(shape)),)
def tanh(a):
    return Tanh()(a)
"""

_LAZY = """
import math
class Expression:
    def __add__(self, other):
        return Add(self, other)
    def __mul__(self, other):
        return Mul(self, other)
class Variable(Expression):
    def __init__(self, value):
        self.value, self.partial = value, 0.0
    def evaluate(self):
        return self.value
    def derive(self, seed):
        self.partial += seed
class Add(Expression):
    def __init__(self, a, b):
        self.a, self.b = a, b
    def evaluate(self):
        return self.a.evaluate() + self.b.evaluate()
    def derive(self, seed):
        self.a.derive(seed), self.b.derive(seed)
class Mul(Add):
    def evaluate(self):
        return self.a.evaluate() * self.b.evaluate()
    def derive(self, seed):
        self.a.derive(seed * self.b.evaluate()), self.b.derive(seed * self.a.evaluate())
class Tanh(Expression):
    def __init__(self, a):
        self.a = a
    def evaluate(self):
        return math.tanh(self.a.evaluate())
    def derive(self, seed):
        t = self.evaluate()
        self.a.derive(seed * (1 - t * t))
"""

_NUMBERED = """
import math
class Tape:
    def __init__(self):
        self.values, self.links = [], []
    def variable(self, value, links=()):
        self.values.append(value), self.links.append(links)
        return len(self.values) - 1
    def add(self, a, b):
        return self.variable(self.values[a] + self.values[b], [(a, 1.0), (b, 1.0)])
    def mul(self, a, b):
        return self.variable(self.values[a] * self.values[b], [(a, self.values[b]), (b, self.values[a])])
    def tanh(self, a):
        t = math.tanh(self.values[a])
        return self.variable(t, [(a, 1 - t * t)])
    def backward(self, out):
        self.adjoints = [float(at == out) for at in range(len(self.values))]
        for j in reversed(range(len(self.values))):
            for i, partial in self.links[j]:
                self.adjoints[i] += partial * self.adjoints[j]
"""

_FUNCTIONS_ONLY = """
import math
from collections import namedtuple
{kind}
def add(a, b):
    return Dual(a.primal + b.primal, a.tangent + b.tangent)
def mul(a, b):
    return Dual(a.primal * b.primal, a.tangent * b.primal + a.primal * b.tangent)
def tanh(a):
    t = math.tanh(a.primal)
    return Dual(t, a.tangent * (1 - t * t))
"""

_BY_NAME = """
import math
class AD:
    def __init__(self, val, name=None, der=None):
        self.val, self.der = val, der or {name: 1.0}
    def chain(self, val, *links):
        der = {}
        for operand, partial in links:
            for name, d in operand.der.items():
                der[name] = der.get(name, 0.0) + partial * d
        return AD(val, der=der)
    def __add__(self, other):
        return self.chain(self.val + other.val, (self, 1), (other, 1))
    def __mul__(self, other):
        return self.chain(self.val * other.val, (self, other.val), (other, self.val))
    def tanh(self):
        t = math.tanh(self.val)
        return self.chain(t, (self, 1 - t * t))
"""

# Each with a part of the interface that the report must show
INTERFACES = {
    "seed": (linked(f"def backward(self, seed): walk(self, seed, {_PUSH})"), "out.backward(1.0)"),
    "free backward": (linked(rest=f"def backward(y): walk(y, 1.0, {_PUSH})"), "backward(out)"),
    "odd names": (
        linked(
            "def rev_pass(self): walk(self, 1.0, lambda node, g: setattr(node, 'sens', node.sens + g))",
            init="def __init__(self, num, links=()):\n        self.num, self.links, self.sens = num, links, 0.0",
            v="num",
        ),
        "x.sens",
    ),
    "flag": (
        linked(
            "def backward(self): walk(self, 1.0, lambda n, g: n.require_grad and setattr(n, 'grad', n.grad + g))",
            init=_PLAIN.replace("()", "(), require_grad=False") + "; self.require_grad = require_grad",
        ),
        "require_grad=True",
    ),
    "getters": (
        linked(
            """
            def get_value(self): return self._Var__held[0]
            def get_grad(self): return self._Var__held[1]
            def backward(self): walk(self, 1.0, lambda n, g: n._Var__held.append(n._Var__held.pop() + g))
            """,
            init="def __init__(self, value, links=()):\n        self._Var__held, self.links = [value, 0.0], links",
            v="get_value()",
        ),
        "x.get_grad()",
    ),
    "one input at a time": (
        linked("def derivative(self, x): return float(self is x) + sum(p * a.derivative(x) for a, p in self.links)"),
        "out.derivative(x)",
    ),
    "list of inputs": (
        linked(
            rest="""
            def grad(y, xs):
                found = {}
                walk(y, 1.0, lambda node, g: found.update({node: found.get(node, 0.0) + g}))
                return [found[x] for x in xs]
            """
        ),
        "grad(out, [x])",
    ),
    "pull": (
        linked(
            """
            def grad(self):
                if self.grad_value is None:
                    self.grad_value = sum(partial * user.grad() for user, partial in self.users)
                return self.grad_value
            """,
            init="def __init__(self, value, links=()):"
            "\n        self.value, self.users, self.grad_value = value, [], None"
            "\n        for operand, partial in links: operand.users.append((self, partial))",
        ),
        "out.grad_value = 1.0",
    ),
    "global tape": (
        linked(
            "def backward(self): return sweep(TAPE, {id(self): 1.0})",
            "    TAPE = []" + _ON_TAPE.format(tape="TAPE"),
            new="record",
        ),
        "result[id(x)]",
    ),
    "entered tape": (
        linked(
            rest=_ON_TAPE.format(tape="GradientTape.active.rows")
            + """
    class GradientTape:
        active = None
        def __enter__(self):
            self.rows, GradientTape.active = [], self
            return self
        def __exit__(self, *error):
            GradientTape.active = None
        def gradient(self, y, sources):
            found = sweep(self.rows, {id(y): 1.0})
            return [found[id(x)] for x in sources]
            """,
            new="record",
        ),
        "tape.gradient(out, [x])",
    ),
    "numbered tape": (_NUMBERED, "tape.adjoints[x]"),
    "operation objects": (_OPERATION_OBJECTS, "out.numpy()"),
    "lazy": (_LAZY, "out.derive(1.0)"),
    "named tuple": (_FUNCTIONS_ONLY.format(kind='Dual = namedtuple("Dual", "primal tangent")'), "out.tangent"),
    "dataclass": (
        _FUNCTIONS_ONLY.format(
            kind="from dataclasses import dataclass\n@dataclass\nclass Dual:\n    primal: float\n    tangent: float = 0"
        ),
        "Dual(3.0, 1.0)",
    ),
    "a tangent of 1 by default": (
        _FUNCTIONS_ONLY.replace("tangent", "der").format(
            kind="class Dual:\n    def __init__(self, primal, der=1): self.primal, self.der = primal, der"
        ),
        "Dual(3.0, 1.0)",
    ),
    "tangents by name": (_BY_NAME, 'out.der["x"]'),
}
