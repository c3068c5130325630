"""Shapes are Python expressions. Fake kernels use them as they are; here they become C++."""

import ast

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.FloorDiv: "/",
}


def names(node: ast.expr) -> list[str]:
    """The sizes and arguments that an expression reads."""
    return [n.id for n in ast.walk(node) if isinstance(n, ast.Name) and n.id != "prod"]


def cpp(node: ast.expr) -> str:
    """Integers, names, `+ - * //`, `a if b else c`, `[a]`, `list[i]`, `prod(list)`, `*list`."""
    match node:
        case ast.Constant(int(value)):
            return str(value)
        case ast.Name(name):
            return name
        case ast.Starred(inner):
            return cpp(inner)
        case ast.List(items):
            return cpp_shape(items)
        case ast.BinOp(left, operator, right):
            return f"({cpp(left)} {_OPERATORS[type(operator)]} {cpp(right)})"
        case ast.IfExp(test, chosen, other):
            return f"({cpp(test)} ? {cpp(chosen)} : {cpp(other)})"
        case ast.Subscript(values, index):
            return f"{cpp(values)}[{cpp(index)}]"
        case ast.Call(ast.Name("prod"), [values]):
            return f"product({cpp(values)})"
    raise ValueError(f"a shape cannot hold {ast.unparse(node)}")


def cpp_shape(axes: list[ast.expr]) -> str:
    return f"ints({', '.join(map(cpp, axes))})"


def python_shape(axes: list[ast.expr]) -> str:
    return ast.unparse(ast.Tuple(axes))
