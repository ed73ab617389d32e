"""One lower-case function for each operation. A new entry of the rules table is found without a line here."""

from exprgrad.nodes.operations import function

plus, minus, multiply, divide, power, negate = map(function, ["plus", "minus", "multiply", "divide", "power", "negate"])
exp, ln, log2, log10, sqrt = map(function, ["exp", "ln", "log2", "log10", "sqrt"])
sin, cos, tan, asin, acos, atan = map(function, ["sin", "cos", "tan", "asin", "acos", "atan"])
sinh, cosh, tanh, asinh, acosh, atanh = map(function, ["sinh", "cosh", "tanh", "asinh", "acosh", "atanh"])
sigmoid, softplus, erf, relu = map(function, ["sigmoid", "softplus", "erf", "relu"])
abs, sign, max, min, clamp, where = map(function, ["abs", "sign", "max", "min", "clamp", "where"])

matmul, outer, linear = map(function, ["matmul", "outer", "linear"])
sum, mean, logsumexp, norm = map(function, ["sum", "mean", "logsumexp", "norm"])
softmax, log_softmax, cross_entropy, mse_loss = map(function, ["softmax", "log_softmax", "cross_entropy", "mse_loss"])
transpose, permute, reshape, cat, stack = map(function, ["transpose", "permute", "reshape", "cat", "stack"])
