"""The NumPy engine with one small change: `mutants.py NAME` runs it, and `mutants.py` lists all."""

import ast
import copy
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ENGINE = Path(__file__).resolve().parent.parent / "testdata/peer/numpy_engine.py"
# These speak the protocol and read files. They compute nothing of the model.
NOT_MUTATED = ("Server", "argument_parser", "load_weights")
OTHER_COMPARISON: dict[type[ast.cmpop], type[ast.cmpop]] = {
    ast.Lt: ast.LtE,
    ast.LtE: ast.Lt,
    ast.Gt: ast.GtE,
    ast.GtE: ast.Gt,
    ast.Eq: ast.NotEq,
    ast.NotEq: ast.Eq,
    ast.In: ast.NotIn,
    ast.Is: ast.IsNot,
    ast.IsNot: ast.Is,
}


@dataclass(frozen=True)
class Mutant:
    name: str  # The function, the kind of change, and its number there, as in "route.constant.2".
    node: ast.expr
    replacement: ast.expr

    def __str__(self) -> str:
        old, new = (ast.unparse(node)[:60] for node in (self.node, self.replacement))
        return f"{self.name}: line {self.node.lineno}: {old} -> {new}"


def _changes(node: ast.AST, in_index: bool) -> Iterator[tuple[str, ast.expr]]:
    match node:
        case ast.Constant(value=bool()):
            pass
        case ast.Constant(value=int() as value):
            yield "index" if in_index else "constant", ast.Constant(value + 1)
        case ast.Constant(value=float() as value):
            # An epsilon that is 3% off is the same epsilon.
            yield "constant", ast.Constant(value * (1e4 if value < 1e-3 else 1.03) or 0.5)
        case ast.Compare(ops=[op]) if type(op) in OTHER_COMPARISON:
            changed = copy.copy(node)
            changed.ops = [OTHER_COMPARISON[type(op)]()]
            yield "comparison", changed
        case ast.Call(func=ast.Attribute(attr="bf" | "quantise"), args=[*_, rounded]):
            yield "rounding", rounded


def _is_rest_of_shape(parent: ast.AST, node: ast.AST) -> bool:
    """NumPy takes any negative size in a `reshape` for "the rest"."""
    match parent:
        case ast.Call(func=ast.Attribute(attr="reshape")):
            return isinstance(node, ast.UnaryOp)
    return False


def _places(node: ast.AST, scope: str, in_index: bool) -> Iterator[tuple[ast.AST, str, bool]]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        if node.name in NOT_MUTATED:
            return
        scope = node.name.strip("_")
    yield node, scope, in_index
    for child in ast.iter_child_nodes(node):
        if _is_rest_of_shape(node, child):
            continue
        is_index = isinstance(node, ast.Subscript) and child is node.slice
        yield from _places(child, scope, in_index or is_index)


def mutants(tree: ast.Module) -> list[Mutant]:
    """Of every constant, index, comparison and rounding. The last statement starts the server."""
    counts: Counter[str] = Counter()
    found = []
    for statement in tree.body[:-1]:
        for node, scope, in_index in _places(statement, "module", False):
            for kind, replacement in _changes(node, in_index):
                assert isinstance(node, ast.expr)
                counts[stem := f"{scope}.{kind}"] += 1
                found.append(Mutant(f"{stem}.{counts[stem]}", node, replacement))
    return found


def run(name: str) -> None:
    tree = ast.parse(ENGINE.read_text())
    (mutant,) = (mutant for mutant in mutants(tree) if mutant.name == name)

    class Replace(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> ast.AST:
            return mutant.replacement if node is mutant.node else self.generic_visit(node)

    Replace().visit(tree)
    sys.argv = [str(ENGINE)]
    exec(compile(ast.fix_missing_locations(tree), ENGINE, "exec"), {"__name__": "__main__"})


if __name__ == "__main__":
    if len(sys.argv) > 1:
        run(sys.argv[1])
    else:
        print(*mutants(ast.parse(ENGINE.read_text())), sep="\n")
