"""Rewriting code where the sandbox differs from CPython, so that it means the same in both."""

import ast


def bridge(tree: ast.Module) -> ast.Module:
    """The tree, changed in place for the sandbox. Nodes keep their line numbers."""
    return ast.fix_missing_locations(_Bridge().visit(tree))


class _Bridge(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name("next"), [ast.GeneratorExp() as items, *_]):
                node.args[0] = ast.Call(ast.Name("iter", ast.Load()), [items], [])
        return self.generic_visit(node)
