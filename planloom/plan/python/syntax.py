"""What a piece of Python reads, binds and changes, as far as its own text shows."""

import ast
import functools
import graphlib
import warnings
from collections.abc import Iterable, Iterator

from planloom.plan.expressions import ExpressionError

COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
FUNCTIONS = (ast.FunctionDef, ast.Lambda)

# Methods and functions that change an object in place, or draw on hidden state.
MUTATORS = frozenset(
    """append appendleft extend extendleft insert pop popleft popitem remove clear sort reverse
    update setdefault add discard difference_update intersection_update rotate subtract seek
    symmetric_difference_update move_to_end write writerow writerows writeheader read readline
    readlines heappush heappop heapify heapreplace heappushpop insort insort_left insort_right
    shuffle choice choices sample randint randrange uniform seed random next setattr getattr
    setitem delitem locals exec eval getcontext setcontext iadd iconcat ior __setitem__
    __delitem__ __iadd__ __next__ truncate close""".split()  # noqa: SIM905
)
_NEW_OBJECTS = (ast.Constant, ast.JoinedStr, ast.List, ast.Dict, ast.Set, *COMPREHENSIONS)


def parse_python(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # such as '\d' outside a raw string
        return ast.parse(source)


@functools.lru_cache(maxsize=16_384)
def parse_code(source: str) -> ast.Module:
    """A code step's tree. It is shared, so copy it before changing it."""
    try:
        tree = parse_python(source)
        with warnings.catch_warnings(action="ignore"):
            compile(tree, "plan", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)  # finds a stray `return`
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise ExpressionError(f"`{source[:200]}` is not valid Python: {cause}") from None
    if not tree.body:
        raise ExpressionError("its code has no statement")
    return tree


def called_name(node: ast.AST) -> str:
    """`f` for `f(…)` and for `x.f(…)`, and nothing for any other node."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", "")


def runtime_call(name: str, *arguments: ast.expr) -> ast.Call:
    """A call of a function in `prelude/_plan`."""
    function = ast.Attribute(ast.Name("_plan", ast.Load()), name, ast.Load())
    return ast.Call(function, list(arguments), [])


def in_scope(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those inside it, without the insides of functions and classes."""
    pending = [node]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ast.comprehension):
            pending += reversed([node.iter, *node.ifs])
        elif not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Name, ast.Constant)):
            pending += reversed([*ast.iter_child_nodes(node)])


def bound_names(*nodes: ast.AST) -> list[str]:
    """The names that these nodes bind in the scope that they stand in, in order."""
    names: list[str] = []
    for node in (inner for each in nodes for inner in in_scope(each)):
        match node:
            case ast.Name(name, ast.Store() | ast.Del()) | ast.ExceptHandler(name=str(name)):
                names.append(name)
            case ast.FunctionDef(name) | ast.ClassDef(name):
                names.append(name)
            case ast.MatchAs(name=str(name)) | ast.MatchStar(str(name)):
                names.append(name)
            case ast.MatchMapping(rest=str(name)):
                names.append(name)
            case ast.alias(name, alias):
                names.append(alias or name.partition(".")[0])
    return list(dict.fromkeys(names))


def declared_global(node: ast.AST) -> set[str]:
    return {name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names}


def _body(node: ast.FunctionDef | ast.Lambda | ast.ClassDef) -> list[ast.AST]:
    return [node.body] if isinstance(node, ast.Lambda) else list(node.body)


def _parameters(function: ast.FunctionDef | ast.Lambda) -> set[str]:
    return {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}


def free_names(node: ast.AST, local: frozenset[str] = frozenset()) -> Iterator[ast.Name]:
    """Each place where a name of the node's own scope, or of one around it, is read."""
    children: Iterable[ast.AST] = ast.iter_child_nodes(node)
    match node:
        case ast.Name(name, ast.Load() | ast.Del()) if name not in local:
            yield node
            return
        case ast.Constant():
            return
        case ast.AugAssign(ast.Name(name) as target) if name not in local:
            yield target
        case ast.AnnAssign(target, _, value):
            children = [target, *([value] if value else [])]
        case ast.FunctionDef() | ast.Lambda():
            for outer in (*node.args.defaults, *node.args.kw_defaults):
                yield from free_names(outer, local) if outer else ()
            for decorator in getattr(node, "decorator_list", ()):
                yield from free_names(decorator, local)
            children = _body(node)
            local |= {*_parameters(node), *bound_names(*children)} - declared_global(node)
        case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
            yield from free_names(node.generators[0].iter, local)
            local |= {*bound_names(*(generator.target for generator in node.generators))}
            first = node.generators[0]
            children = [*(child for child in children if child is not first), *first.ifs]
    for child in children:
        yield from free_names(child, local)


def definition(node: ast.AST) -> tuple[str, ast.FunctionDef | ast.Lambda] | None:
    """The name and the function, for a `def` or for `name = lambda …`."""
    match node:
        case ast.FunctionDef(name):
            return name, node
        case ast.Assign([ast.Name(name)], ast.Lambda() as function):
            return name, function
    return None


def has_recursion(node: ast.AST) -> bool:
    """Whether a function that it defines uses itself, directly or through others of them."""
    uses: dict[str, set[str]] = {}
    for name, function in filter(None, map(definition, ast.walk(node))):
        attributes = (each for each in ast.walk(function) if isinstance(each, ast.Attribute))
        methods = {each.attr for each in attributes if getattr(each.value, "id", "") == "self"}
        uses[name] = methods | {each.id for each in free_names(function)}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError:
        return True
    return False


def root_name(node: ast.AST) -> str:
    """`rows` for `rows[0].tags`, and for `rows.setdefault(…)`."""
    while isinstance(node, ast.Subscript | ast.Attribute | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def changed_objects(node: ast.AST, mutators: frozenset[str] = MUTATORS) -> Iterator[ast.AST]:
    """The expressions whose objects may be changed, apart from what a function makes for itself."""
    if isinstance(node, ast.Name | ast.Constant):
        return
    if isinstance(node, ast.FunctionDef):
        own = _own_objects(node)
        for statement in node.body:
            for changed in changed_objects(statement, mutators):
                if getattr(changed, "id", None) not in own:
                    yield changed
        return
    match node:
        case ast.Subscript(value, ctx=ast.Store() | ast.Del()):
            yield value
        case ast.Attribute(value, name, context):
            if name in mutators or not isinstance(context, ast.Load):
                yield value
        case ast.AugAssign(target):
            yield target
        case ast.Call(ast.Name("next"), [ast.GeneratorExp() | ast.Call(ast.Name("iter")), *_]):
            pass  # if that draws on an iterator, its name shows it
        case ast.Call(ast.Name(name), arguments) if name in mutators:
            yield next(iter(arguments), node)
        case ast.Global() | ast.Nonlocal() | ast.With() | ast.Try(finalbody=[_, *_]):
            yield node
    for child in ast.iter_child_nodes(node):
        yield from changed_objects(child, mutators)


def _own_objects(function: ast.FunctionDef) -> set[str]:
    """The local names that only ever hold an object made in the same call."""
    new, shared = set(), _parameters(function) | declared_global(function)
    targets: set[ast.AST] = set()
    for node in (inner for statement in function.body for inner in in_scope(statement)):
        pairs: Iterable[tuple[ast.AST, ast.AST]] = ()
        match node:
            case ast.Assign([ast.Tuple(names)], ast.Tuple(values)):
                pairs = zip(names, values, strict=False)
            case ast.Assign([target], value):
                pairs = [(target, value)]
            case ast.AugAssign(target):
                targets.add(target)
            case ast.Name(name, ast.Store()) if node not in targets:
                shared.add(name)
        for left, right in pairs:
            empty = called_name(right) in ("set", "dict", "list", "Counter")
            if isinstance(left, ast.Name) and (empty or isinstance(right, _NEW_OBJECTS)):
                new.add(left.id)
                targets.add(left)
    return new - shared
