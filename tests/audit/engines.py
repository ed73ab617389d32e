"""Engines in eight styles, written out from one table of operations, each right or with one planted bug.

A planted line ends in `# planted`, so that a test can tell whether the audit points at it.
"""

import linecache
from types import ModuleType
from typing import NamedTuple

# A value, a partial for each operand, and a wrong partial as a student might write it. `m` is math or numpy.
OPERATIONS = {
    "add": ("a + b", ["1.0", "1.0"], ["b", "-1.0"]),
    "mul": ("a * b", ["b", "a"], ["a", "out"]),
    "sub": ("a - b", ["1.0", "-1.0"], ["-1.0", "1.0"]),
    "truediv": ("a / b", ["1 / b", "-a / b**2"], ["1 / a", "-a / b"]),
    "pow": ("a**n", ["n * a ** (n - 1)"], ["n * a**n"]),
    "neg": ("-a", ["-1.0"], ["1.0"]),
    "exp": ("m.exp(a)", ["out"], ["m.exp(out / 100)"]),
    "log": ("m.log(a)", ["1 / a"], ["1 / (a + 0.01)"]),
    "sin": ("m.sin(a)", ["m.cos(a)"], ["-m.cos(a)"]),
    "tanh": ("m.tanh(a)", ["1 - out**2"], ["1 - a**2"]),
    "sigmoid": ("1 / (1 + m.exp(-a))", ["out * (1 - out)"], ["a * (1 - a)"]),
    "relu": ("a * (a > 0)", ["1.0 * (a > 0)"], ["1.0 * (a > 1)"]),
}
NAMES = {"add": "+", "mul": "*", "sub": "-", "truediv": "/", "pow": "**", "matmul": "@"}
OPERATORS = ("add", "mul", "sub", "truediv", "pow", "neg", "matmul")
SIGNS = {"add": "+", "mul": "*", "sub": "-", "truediv": "/"}


class Bug(NamedTuple):
    kind: str = ""
    operation: str = ""  # "" if it lies in the backward pass
    way: object = 0  # which operand, or which of several ways to make this mistake


RIGHT = Bug()


class Part:
    """The pieces of one operation's source."""

    def __init__(self, name, bug):
        self.name, self.bug = name, bug if bug.operation == name else RIGHT
        self.is_binary = len(OPERATIONS[name][1]) == 2
        self.slots = range(1 + self.is_binary)
        self.method = f"__{name}__" if name in OPERATORS else name
        self.extra = ", other" if self.is_binary else ", n" * (name == "pow")

    def has(self, kind, way=0):
        return self.bug.kind == kind and self.bug.way == way

    def mark(self, way=None):
        return "  # planted" * (bool(self.bug.kind) and way in (None, self.bug.way))

    @property
    def value(self):
        value = OPERATIONS[self.name][0]
        if self.has("value"):
            return f"({value}) * 1.05  # planted"
        return f"({value}) + typo  # planted" if self.has("crash", "forward") else value

    def partial(self, slot):
        if self.has("crash", slot):
            return "(typo)"
        return f"({OPERATIONS[self.name][2 if self.has('rule', slot) else 1][slot]})"

    def contribution(self, slot, upstream):
        if self.has("no-upstream", slot):
            return f"{self.partial(slot)} + 0 * {upstream}"
        return f"{self.partial(slot)} * {upstream}"

    def sign(self, slot):
        return "=" if self.has("overwrite", slot) else "+="


def reflected(bug, wrap):
    lines = []
    for name, sign in SIGNS.items():
        body = f"self {sign} other  # planted" if bug == Bug("reflected", name) else f"{wrap} {sign} self"
        lines += [f"    def __r{name}__(self, other):", f"        return {body}"]
    return "\n".join(lines) + "\n"


def order(bug, children):
    """A method that lists the nodes, the output first."""
    way = bug.way if bug.kind == "too-early" else ""
    once, children_first = "if node not in seen:|    seen.add(node)|", "    for child in {0}:|        visit(child)|"
    bodies = {
        "": once + children_first + "    nodes.insert(0, node)",
        "twice": "for child in {0}:|    visit(child)|nodes.insert(0, node)",
        "preorder": once + "    nodes.append(node)|" + children_first,
        "unreversed": once + children_first + "    nodes.append(node)",
        "breadth": "nodes.append(node)|for n in nodes:|    nodes.extend(c for c in {1} if c not in nodes)",
        "set": "seen.add(node)|for child in {0}:|    visit(child)|nodes[:] = [self, *(seen - {{self}})]",
    }
    body = bodies[way].format(f"node.{children}", f"n.{children}").replace("|", "\n            ")
    return f"""
    def ordered(self):{"  # planted" * bool(way)}
        nodes, seen = [], set()
        def visit(node):
            {body}
        visit(self)
        return nodes
"""


SWEEPS = [Bug("too-early", "", way) for way in ("twice", "preorder", "unreversed", "breadth", "set")]


def closures(bug, arrays=False, composite=False):
    """Each operation attaches a function that adds to its operands' gradients."""
    kind = "Tensor" if arrays else "Value"
    source = f"import {'numpy' if arrays else 'math'} as m\n"
    source += unbroadcast(bug) * arrays
    source += f"""
class {kind}:
    def __init__(self, data, children=()):
        self.data = {"m.array(data, dtype=float)" if arrays else "data"}
        self.grad = {"m.zeros_like(self.data)" if arrays else "0.0"}
        self.children, self.push = children, lambda: None
    def backward(self):
        self.grad = {"m.ones_like(self.data)" if arrays else "1.0"}
        for node in self.ordered():
            node.push()
"""
    source += order(bug, "children") + reflected(bug, f"{kind}(other)")
    built = {"neg": "self * -1", "sub": "self + (-other)", "truediv": "self * other**-1"} if composite else {}
    for part in (Part(name, bug) for name in OPERATIONS):
        source += f"    def {part.method}(self{part.extra}):{part.mark() * (part.bug.kind == 'detached')}\n"
        if part.name in built:
            source += f"        return {built[part.name]}\n"
            continue
        if part.is_binary:
            source += f"        other = other if isinstance(other, {kind}) else {kind}(other)\n        b = other.data\n"
        children = "()" if part.has("detached", "children") else "(self, other)" if part.is_binary else "(self,)"
        source += f"        a = self.data\n        out = {part.value}\n        node = {kind}(out, {children})\n"
        source += "        def push():\n"
        for slot, operand in zip(part.slots, ("self", "other"), strict=False):
            contribution = part.contribution(slot, "node.grad")
            if arrays and part.is_binary and not part.has("broadcast", slot):
                contribution = f"unbroadcast({contribution}, {operand}.data.shape)"
            source += f"            {operand}.grad {part.sign(slot)} {contribution}{part.mark(slot)}\n"
        source += "        node.push = push\n" * (not part.has("detached")) + "        return node\n"
    for name in ARRAY_OPERATIONS if arrays else ():
        arguments, value, contributions, mark = array_part(name, bug)
        operands = ("self", "other")[: len(contributions)]
        method = "__matmul__" if name == "matmul" else name
        is_cut = bug == Bug("detached", name)
        source += f"    def {method}(self{arguments}):{'  # planted' * is_cut}\n        a = self.data\n"
        source += "        b = other.data\n" * (name == "matmul")
        source += f"        out = {value}\n        node = Tensor(out, ({', '.join(operands)},))\n"
        source += "        def push():\n            g = node.grad\n"
        for slot, (operand, contribution) in enumerate(zip(operands, contributions, strict=True)):
            sign = "=" if bug == Bug("overwrite", name, slot) else "+="
            source += f"            {operand}.grad {sign} {contribution}{mark(slot)}\n"
        source += "        node.push = push\n" * (not is_cut) + "        return node\n"
    return source


def unbroadcast(bug):
    way = bug.way if bug[:2] == ("broadcast", "") else ""
    leading = "False" if way in ("leading", "none") else "g.ndim > len(shape)"
    ones = "False" if way in ("ones", "none") else "size == 1"
    return f"""
def unbroadcast(g, shape):{"  # planted" * bool(way)}
    g = m.asarray(g)
    while {leading}:
        g = g.sum(axis=0)
    for axis, size in enumerate(shape):
        if {ones}:
            g = g.sum(axis=axis, keepdims=True)
    return g
def spread(g, a, axis, keepdims):
    return m.ones_like(a) * (g if keepdims or axis is None else m.expand_dims(g, axis))
"""


_AXIS = ", axis=None, keepdims=False"
_SPREAD = "spread(g, a, axis, keepdims)"
# Further arguments, the value, the contributions, and wrong first contributions by kind
ARRAY_OPERATIONS = {
    "sum": (
        _AXIS,
        "a.sum(axis=axis, keepdims=keepdims)",
        [_SPREAD],
        {
            "rule": [f"a * {_SPREAD}"],
            "axis": ["m.ones_like(a) * g", "spread(g, a, axis and abs(axis) - (axis < 0), keepdims)"],
        },
    ),
    "mean": (
        _AXIS,
        "a.mean(axis=axis, keepdims=keepdims)",
        [f"{_SPREAD} * m.size(out) / a.size"],
        {"rule": [_SPREAD], "axis": [f"{_SPREAD} / a.size", f"{_SPREAD} / (a.size if axis is None else len(a))"]},
    ),
    "matmul": (", other", "a @ b", ["g @ b.T", "a.T @ g"], {"rule": ["g @ b", "b.T @ g"]}),
    "transpose": ("", "a.T", ["g.T"], {"rule": ["g", "g.reshape(a.shape)"]}),
    "reshape": (", shape", "a.reshape(shape)", ["g.reshape(a.shape)"], {"rule": ["g.T.reshape(a.shape)"]}),
    "softmax": (
        ", axis=-1",
        "m.exp(a) / m.exp(a).sum(axis=axis, keepdims=True)",
        ["out * (g - (g * out).sum(axis=axis, keepdims=True))"],
        {"rule": ["out * (1 - out) * g"], "axis": ["out * (g - (g * out).sum(axis=-1, keepdims=True))"]},
    ),
}


def array_part(name, bug):
    arguments, value, contributions, wrong = ARRAY_OPERATIONS[name]
    contributions, own = list(contributions), bug if bug.operation == name else RIGHT
    if own.kind in wrong:
        contributions[0] = wrong[own.kind][own.way]
    elif own.kind == "no-upstream":
        contributions[own.way] = f"(lambda g: {contributions[own.way]})(m.ones_like(g))"
    elif own.kind == "crash":
        contributions[own.way] += " + typo"
    elif own.kind == "value":
        value = f"({value}) * 1.05  # planted"
    planted = 0 if own.kind in wrong else own.way if own.kind not in ("", "value", "detached") else None
    return arguments, value, contributions, lambda slot: "  # planted" * (slot == planted)


def functions(bug):
    """A class for each operation, on float32 arrays. A gradient starts as None, and an input needs a flag."""
    start = "g" if bug == Bug("aliasing", "add") else "m.array(g)"
    add = "= g  # planted" if bug == Bug("overwrite") else "+= g"
    source = "import numpy as m\n" + unbroadcast(bug)
    source += f"""
class Function:
    @classmethod
    def apply(cls, *inputs, **settings):
        self = cls()
        self.inputs = [x if isinstance(x, Tensor) else Tensor(x) for x in inputs]
        result = Tensor(self.forward(*[x.value for x in self.inputs], **settings))
        if any(x.requires_grad for x in self.inputs):
            result.requires_grad, result.creator, result.parents = True, self, self.inputs
        return result
class Tensor:
    def __init__(self, value, requires_grad=False):
        self.value, self.requires_grad = m.asarray(value, dtype=m.float32), requires_grad
        self.grad, self.creator, self.parents = None, None, ()
    def receive(self, g):
        if self.grad is None:
            self.grad = {start}{"  # planted" * (start == "g")}
        else:
            self.grad {add}
    def backward(self):
        self.grad = m.ones_like(self.value)
        for node in self.ordered():
            if node.creator and node.grad is not None:
                for x, g in zip(node.parents, node.creator.backward(node.grad)):
                    if x.requires_grad:
                        x.receive(g if g.shape == x.value.shape else unbroadcast(g, x.value.shape))
"""
    source += order(bug, "parents") + reflected(bug, "Tensor(other)")
    classes = ""
    for part in (Part(name, bug) for name in OPERATIONS):
        call = f"{part.name.title()}.apply(self{part.extra.replace(' n', ' n=n')})"
        call = f"Tensor({call}.value)" if part.has("detached") else call
        source += (
            f"    def {part.method}(self{part.extra}):{part.mark() * part.has('detached')}\n        return {call}\n"
        )
        saved = "a" + part.extra.replace("other", "b")
        classes += (
            f"class {part.name.title()}(Function):\n    def forward(self, {saved}):\n        out = {part.value}\n"
        )
        classes += f"        self.saved = out, {saved}\n        return out\n"
        parts = [part.contribution(slot, "g").replace("(1.0) * g", "g") for slot in part.slots]
        mark = part.mark() * (part.bug.kind in ("rule", "no-upstream", "crash") and part.bug.way != "forward")
        classes += f"    def backward(self, g):\n        out, {saved} = self.saved\n"
        if part.has("aliasing", "input"):
            classes += "        a *= 2  # planted\n        a = a / 2\n"
        classes += f"        return [{', '.join(parts)}]{mark}\n"
    for name in ARRAY_OPERATIONS:
        arguments, value, contributions, mark = array_part(name, bug)
        names = [each.split("=")[0] for each in arguments.split(", ")[1:]]
        passed = "".join(", other" if each == "other" else f", {each}={each}" for each in names)
        method, saved = "__matmul__" if name == "matmul" else name, ", ".join(["a", *names]).replace("other", "b")
        source += f"    def {method}(self{arguments}):\n        return {name.title()}.apply(self{passed})\n"
        classes += f"class {name.title()}(Function):\n    def forward(self, {saved}):\n        out = {value}\n"
        classes += f"        self.saved = out, {saved}\n        return out\n"
        classes += f"    def backward(self, g):\n        out, {saved} = self.saved\n"
        classes += f"        return [{', '.join(contributions)}]{mark(0) or mark(1)}\n"
    return source + classes


def branches(bug):
    """A node names its operation, and one long `if` in the backward pass has every rule."""
    source = """import math as m
class Node:
    def __init__(self, val, name, op=None, args=(), n=None):
        self.val, self.name, self.op, self.args, self.n, self.adjoint = val, name, op, args, n, 0.0
    def backprop(self):
        self.adjoint = 1.0
        for node in self.ordered():
            if node.op is None:
                continue
            x, y = node.args[0], node.args[-1]
            a, b, n, out = x.val, y.val, node.n, node.val
"""
    methods = ""
    for at, part in enumerate(Part(name, bug) for name in OPERATIONS):
        source += f"            {'el' * bool(at)}if node.op == {part.name!r}:\n"
        for slot, operand in zip(part.slots, "xy", strict=False):
            contribution = part.contribution(slot, "node.adjoint")
            source += f"                {operand}.adjoint {part.sign(slot)} {contribution}{part.mark(slot)}\n"
        methods += f"    def {part.method}(self{part.extra}):{part.mark() * part.has('detached')}\n"
        if part.is_binary:
            methods += "        other = other if isinstance(other, Node) else Node(other, 'c')\n        b = other.val\n"
        links = f", {part.name!r}, (self, {'other' * part.is_binary}){', n' * (part.name == 'pow')}"
        methods += f"        a = self.val\n        out = {part.value}\n"
        methods += f"        return Node(out, ''{links * (not part.has('detached'))})\n"
    return source + order(bug, "args") + reflected(bug, "Node(other, 'c')") + methods


def stored_partials(style, bug):
    """Engines that work out each partial in the forward pass: on the nodes, on a tape, or as dual numbers."""
    kind = {"partials": "Variable", "tape": "Var", "dual": "Dual"}[style]
    add = "=" if bug == Bug("overwrite") else "+="
    times = "+ 0 *" if bug == Bug("no-upstream") else "*"
    mark = "  # planted" * (bug in (Bug("overwrite"), Bug("no-upstream")))
    wrap = "self.tape.var(other)" if style == "tape" else f"{kind}(other)"
    source = "import math as m\n"
    if style == "partials":
        source += f"""
def gradients(y):
    found = {{node: 0.0 for node in y.ordered()}}
    found[y] = 1.0
    for node in y.ordered():
        for child, partial in node.links:
            found[child] {add} partial {times} found[node]{mark}
    return found
class Variable:
    def __init__(self, value, links=()):
        self.value, self.links, self.children = value, links, [child for child, _ in links]
{order(bug, "children")}"""
    elif style == "tape":
        sweep = "range(len(self.rows))" if bug.kind == "too-early" else "reversed(range(len(self.rows)))"
        source += f"""
class Tape:
    def __init__(self):
        self.rows = []
    def var(self, value, links=()):
        self.rows.append([(x.index, partial) for x, partial in links])
        return Var(self, len(self.rows) - 1, value)
    def gradient(self, y):{"  # planted" * (bug.kind == "too-early")}
        found = [0.0] * len(self.rows)
        found[y.index] = 1.0
        for j in {sweep}:
            for i, partial in self.rows[j]:
                found[i] {add} partial {times} found[j]{mark}
        return found
class Var:
    def __init__(self, tape, index, value):
        self.tape, self.index, self.value = tape, index, value
"""
    else:
        source += "class Dual:\n    def __init__(self, real, eps=0.0):\n        self.real, self.eps = real, eps\n"
    source += reflected(bug, wrap)
    field, free = "real" if style == "dual" else "value", ""
    for part in (Part(name, bug) for name in OPERATIONS):
        lines = [f"def {part.method}(self{part.extra}):{part.mark() * part.has('detached')}"]
        if part.is_binary:
            lines += [f"    other = other if isinstance(other, {kind}) else {wrap}", f"    b = other.{field}"]
        operands = list(zip(part.slots, ("self", "other"), strict=False)) * (not part.has("detached"))
        if style == "dual":
            links = " + ".join(part.contribution(slot, f"{x}.eps") for slot, x in operands) or "0.0"
        else:
            links = f"[{', '.join(f'({x}, {part.partial(slot)})' for slot, x in operands)}]"
        mark = part.mark() * (part.bug.kind in ("rule", "no-upstream", "crash") and part.bug.way != "forward")
        make = "self.tape.var" if style == "tape" else kind
        lines += [f"    a = self.{field}", f"    out = {part.value}", f"    return {make}(out, {links}){mark}"]
        if part.name in OPERATORS or style == "tape":
            source += "".join(f"    {line}\n" for line in lines)
        else:
            free += "".join(f"{line}\n" for line in lines).replace("self", "x")
    return source + free


STYLES = {
    "closures": closures,
    "composite": lambda bug: closures(bug, composite=True),
    "branches": branches,
    "partials": lambda bug: stored_partials("partials", bug),
    "tape": lambda bug: stored_partials("tape", bug),
    "dual": lambda bug: stored_partials("dual", bug),
    "arrays": lambda bug: closures(bug, arrays=True),
    "functions": functions,
}


def bugs(style):
    """Every bug that can be planted in this style."""
    own_writes = style in ("closures", "composite", "branches", "arrays")
    found = [Bug("reflected", name) for name in ("sub", "truediv")]
    for name, (_, partials, _) in OPERATIONS.items():
        if style == "composite" and name in ("neg", "sub", "truediv"):
            continue
        found += [Bug("value", name), Bug("detached", name), Bug("crash", name, "forward")]
        found += [Bug("detached", name, "children")] * (style in ("closures", "composite", "arrays"))
        for slot in range(len(partials)):
            found += [Bug("rule", name, slot), Bug("crash", name, slot), *[Bug("overwrite", name, slot)] * own_writes]
            found += [Bug("no-upstream", name, slot)] * (style not in ("partials", "tape"))
            found += [Bug("broadcast", name, slot)] * (style == "arrays" and len(partials) == 2)
    found += {"tape": SWEEPS[2:3], "dual": []}.get(style, SWEEPS)
    found += [Bug("overwrite")] * (style in ("partials", "tape", "functions"))
    found += [Bug("no-upstream")] * (style in ("partials", "tape"))
    if style == "functions":
        found += [Bug("aliasing", "add"), *(Bug("aliasing", name, "input") for name in OPERATIONS)]
    if style in ("arrays", "functions"):
        found += [Bug("broadcast", "", way) for way in ("leading", "ones", "none")]
        for name, (_, _, contributions, wrong) in ARRAY_OPERATIONS.items():
            found += [Bug("value", name), *[Bug("detached", name)] * own_writes]
            found += [Bug(kind, name, way) for kind, ways in wrong.items() for way in range(len(ways))]
            kinds = ("no-upstream", "crash", *["overwrite"] * own_writes)
            found += [Bug(kind, name, slot) for kind in kinds for slot in range(len(contributions))]
    return found


def module_of(source, file="engine.py"):
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    module = ModuleType("engine")
    exec(compile(source, file, "exec"), vars(module))
    return module


def engine(style, bug=RIGHT):
    return module_of(STYLES[style](bug))
