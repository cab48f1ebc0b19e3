"""An `assert` that notes the values it looks at, so that a failure can show them."""

import ast

from planloom.plan.python.syntax import bound_names, runtime_call

_LABEL = 80


def with_evidence(node: ast.Assert) -> ast.If:
    """The same check, with each part evaluated once and in its order."""
    test = ast.BoolOp(ast.And(), [runtime_call("checking"), _condition(node.test)])
    failure = ast.Raise(runtime_call("failed_check", *([node.msg] if node.msg else [])))
    check = ast.If(ast.UnaryOp(ast.Not(), test), [ast.copy_location(failure, node)], [])
    return ast.copy_location(check, node)


def _condition(node: ast.expr) -> ast.expr:
    match node:
        case ast.BoolOp(operator, values):
            return ast.BoolOp(operator, list(map(_condition, values)))
        case ast.UnaryOp(ast.Not(), operand):
            return ast.UnaryOp(ast.Not(), _condition(operand))
        case ast.Compare(left, operators, others):
            return ast.Compare(_noted(left), operators, list(map(_noted, others)))
        case ast.Call(ast.Name("all" | "any"), [ast.GeneratorExp() as items]):
            # These stop at the item that decides, so it is the last one noted.
            names = bound_names(*(loop.target for loop in items.generators))
            pairs = [
                ast.Tuple([ast.Constant(n), ast.Name(n, ast.Load())], ast.Load()) for n in names
            ]
            items.generators[-1].ifs.append(runtime_call("checking", *pairs))
            items.elt = _condition(items.elt)
            return node
        case ast.Call(ast.Name("all" | "any" | "isinstance"), [value, *_]):
            node.args[0] = _noted(value)
            return node
        case ast.Subscript(owner) | ast.Call(ast.Attribute(owner)):
            # For `reply["ok"]` the whole reply says more than False does.
            holder = node.func if isinstance(node, ast.Call) else node
            label = _label(node)
            holder.value = _noted(owner)  # type: ignore[attr-defined]
            return runtime_call("compared", label, node)
    return _noted(node)


def _noted(node: ast.expr) -> ast.expr:
    if isinstance(node, ast.Constant | ast.Starred):
        return node
    return runtime_call("compared", _label(node), node)


def _label(node: ast.expr) -> ast.Constant:
    return ast.Constant(ast.unparse(node)[:_LABEL])
