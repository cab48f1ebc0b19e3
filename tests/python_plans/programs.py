"""Random Python programs over the tools of `Store`, as rounds of top-level statements.

They keep clear of the ways in which a plan may differ from CPython: the writes of one
comprehension have keys of their own and never fail, and a statement that fails ends its program.
"""

import random
import textwrap

NUMBERS, LISTS, DICTS = ("a", "b", "c"), ("xs", "ys", "zs"), ("d", "e")
VARIABLES = (*NUMBERS, *LISTS, *DICTS, "box")
OPENING = [
    "a, b, c = 1, 2, 3",
    "xs = [1, 2, 3]",
    "ys = [4, 6]",
    "zs = []",
    "d = {'p': 1}",
    "e = {}",
    "box = {'rows': [[0], [1]]}",
]


def _indent(text):
    return textwrap.indent(text, "    ")


class Writer:
    def __init__(self, seed):
        self.chance = random.Random(seed)
        self.count = 0
        self.functions, self.writers, self.iterators = [], [], []
        self.local = []

    def pick(self, *options):
        """One of the options, where a function stands for what it gives."""
        option = self.chance.choice(options)
        return option() if callable(option) else option

    def fresh(self, prefix):
        self.count += 1
        return f"{prefix}{self.count}"

    def under(self, names, make):
        self.local += names
        try:
            return make()
        finally:
            del self.local[-len(names) :]

    def number(self, depth=2):
        if not depth:
            return self.pick(*NUMBERS, *self.local * 3, str(self.chance.randrange(9)))

        def n():
            return self.number(depth - 1)

        def called():
            return f"{self.pick(*self.functions)}({n()})" if self.functions else n()

        def drawn():
            return f"next({self.pick(*self.iterators)}, 0)" if self.iterators else n()

        def summed():
            i = self.fresh("i")
            kind = self.pick("sum({})", "max([0, *({})])", "int(any({}))", "next(({}), 0)")
            return kind.format(f"{self.under([i], n)} for {i} in {self.items(depth - 1)}")

        return self.pick(
            n,
            called,
            called,
            drawn,
            summed,
            lambda: f"get({n()})['v']",
            lambda: f"get(key={n()})['v']",
            lambda: f"({n()} + {n()}) % 7",
            lambda: f"({n()} if {n()} % 2 else {n()})",
            lambda: f"({n()} {self.pick('and', 'or')} {n()})",
            lambda: f"len({self.pick(*LISTS, *DICTS)})",
            lambda: f"sum({self.items(depth - 1)}) % 9",
            lambda: f"{self.pick(*DICTS)}.get({self.pick(*map(repr, 'pq'))}, 0)",
            lambda: f"len(box['rows'][{self.pick('0', '1')}])",
        )

    def items(self, depth=2):
        """A short list of numbers."""
        if not depth:
            return self.pick(*(f"{name}[-3:]" for name in LISTS), "[0, 1]", "[2, 2, 5]")
        i, j = self.fresh("i"), self.fresh("i")

        def n(*names):
            return self.under([*names], lambda: self.number(depth - 1))

        def source():
            return self.items(depth - 1)

        return self.pick(
            source,
            lambda: f"get({self.number(depth - 1)})['tags']",
            lambda: f"[{n(i)} for {i} in {source()}]",
            lambda: f"[get({n(i)})['v'] for {i} in {source()} if {n(i)} % 3]",
            lambda: f"[{n(i, j)} for {i} in {source()} for {j} in get({i})['tags']][:3]",
            lambda: f"[sum([get({i} + {j})['v'] for {j} in range(2)]) for {i} in {source()}]",
            lambda: f"list({{{i}: {n(i)} for {i} in {source()}}}.values())",
            lambda: f"sorted({{{n(i)} for {i} in {source()}}})",
            lambda: f"sorted({source()}, key=lambda {i}: {n(i)})",
            lambda: f"list(map(lambda {i}: {n(i)}, {source()}))",
            lambda: f"[get(sum({j}))['v'] for {i}, {j} in itertools.groupby({source()})]",
            lambda: f"[get(sum({j}))['v'] for {j} in [iter({source()}), iter([1])]]",
        )

    def write(self):
        if self.writers and self.chance.random() < 0.3:
            return f"{self.pick(*self.writers)}({self.number(1)})"
        return f"put({self.fresh('w')!r}, {self.number(1)}, {self.number(1)})"

    def simple(self):
        number, xs, ys = self.pick(*NUMBERS), self.pick(*LISTS), self.pick(*LISTS)
        d, key, i = self.pick(*DICTS), self.pick("'p'", "'q'"), self.fresh("i")
        return self.pick(
            lambda: f"{number} = {self.number()}",
            lambda: f"{number} = {self.number(3)}",
            lambda: f"{number} += {self.number()}",
            lambda: f"{xs} = {self.items()}",
            lambda: f"{xs}.append({self.number()})",
            lambda: f"{xs} += {self.items(1)}",
            lambda: f"{d}[{key}] = {self.number()}",
            lambda: f"box['rows'][{self.pick('0', '1')}].append({self.number(1)})",
            lambda: f"{number} = {xs}.pop() if {xs} else {self.number(1)}",
            lambda: f"{xs} = [t for {i} in {self.items(1)} if (t := get({i})['v']) > 1]",
            lambda: f"{xs} = [get({ys}.pop() if {ys} else {i})['v'] for {i} in {self.items(0)}]",
            lambda: f"{xs} = [mark({i!r}, {i})['n'] for {i} in sorted(set({self.items(1)}))]",
            lambda: f"{xs} = get({self.number(1)})['tags']",
            self.write,
            self.write,
            lambda: f"{number} = {self.write()}['n']",
            self.pick(f"{xs} = {ys}", f"{xs} = box['rows'][0]", f"box['rows'][1] = {xs}", "e = d"),
            self.pick(f"{xs}.reverse()", f"del {xs}[:1]", f"{d}.pop({key}, None)"),
        )

    def failing(self):
        return self.pick(
            lambda: f"{self.pick(*NUMBERS)} = risky({self.number(1)})",
            lambda: f"zs = [risky(k) for k in {self.items(1)}]",
            lambda: f"assert {self.number()} % 3, 'a multiple'",
            lambda: f"assert all(get(k)['v'] % 4 for k in {self.items(1)})",
            lambda: f"c = 6 // ({self.number(1)} % 3)",
            lambda: f"b = {self.pick(*LISTS)}[2]",
        )

    def block(self, depth, in_loop=False):
        lines = [self.statement(depth, in_loop) for _ in range(self.chance.randint(1, 3))]
        return _indent("\n".join(lines))

    def loop(self, depth):
        i, j, xs = self.fresh("i"), self.fresh("i"), self.pick(*LISTS)
        head = self.pick(
            lambda: f"for {i} in {self.items(1)}:",
            lambda: f"for {j}, {i} in enumerate({self.items(1)}):",
            lambda: f"for {i} in (get({j})['v'] for {j} in {self.items(0)}):",
            lambda: f"for {j}, {i} in zip(range(4), {xs}):",
            lambda: f"for {i} in {self.pick(*self.iterators, 'range(3)')}:",
        )
        return f"{head}\n{self.under([i], lambda: self.block(depth - 1, True))}"

    def reading_loop(self):
        i, r, xs = self.fresh("i"), self.fresh("r"), self.pick(*LISTS)
        body = self.under([i], lambda: f"{r} = get({self.number(1)})")
        use = self.pick(
            f"{xs}.append({r}['v'])",
            f"{self.pick(*NUMBERS)} = {r}['v']",
            f"{r}['tags'].append(9)\nzs = {r}['tags']",
            f"if {r}['v'] % 2:\n    continue\n{xs}.append(get({r}['v'])['v'])",
            f"for k in {r}['tags']:\n    {xs}.append(get(k + len(ys))['v'])",
        )
        return f"for {i} in {self.items(1)}:\n{_indent(body)}\n{_indent(use)}"

    def paging(self, depth):
        n, p = self.fresh("n"), self.fresh("p")
        turn = f"{p} = page({n})\n{n} = {p}['next']\n{self.pick(*LISTS)}.extend({p}['items'])"
        body = self.block(depth - 1, True)
        return f"{n} = 0\nwhile {n} is not None:\n{_indent(turn)}\n{body}"

    def guarded(self, depth, in_loop):
        body = f"{self.block(depth - 1, in_loop)}\n{_indent(self.failing())}"
        handler = self.pick("except Exception:", "except:", "except BaseException as error:")
        text = f"try:\n{body}\n{handler}\n{self.block(depth - 1, in_loop)}"
        last = self.pick("", "", "else", "finally")
        return f"{text}\n{last}:\n{self.block(0)}" if last else text

    def statement(self, depth=2, in_loop=False):
        if in_loop and self.chance.random() < 0.15:
            return f"if {self.number(1)} % 2:\n    {self.pick('break', 'continue', 'continue')}"
        if not depth:
            return self.simple()

        def branch():
            bodies = self.block(depth - 1, in_loop), self.block(depth - 1, in_loop)
            return "if {} % 2:\n{}\nelse:\n{}".format(self.number(), *bodies)

        return self.pick(
            *[self.simple] * 6,
            branch,
            self.reading_loop,
            lambda: self.loop(depth),
            lambda: self.pick(self.simple, lambda: self.paging(depth)),
            lambda: self.guarded(depth, in_loop),
        )

    def definition(self):
        f, g, xs = self.fresh("f"), self.fresh("g"), self.pick(*LISTS)
        value = self.under(["x"], self.number)
        text = self.pick(
            f"def {f}(x):\n    return {value}",
            f"{f} = lambda x: {value}",
            f"def {f}(x):\n    global c\n    c = (c + x) % 5\n    return {value}",
            f"def {f}(x):\n    {xs}.append(x)\n    return {value}",
            f"def {f}(x, seen=[]):\n    seen.append(x)\n    return get(len(seen))['v']",
            f"def {f}(x):\n    out = []\n    for k in range(2):\n"
            f"        out.append(get(k + x)['v'])\n    return sum(out) + {value}",
            f"def {f}(x):\n    try:\n        return risky(x)\n    except Exception:\n"
            f"        return {value}",
            f"def {g}():\n    n = 0\n    def step(x):\n        nonlocal n\n        n += 1\n"
            f"        return get(n + x)['v']\n    return step\n{f} = {g}()",
            f"def {g}(held):\n    return lambda x: held.append(x) or len(held)\n{f} = {g}({xs})",
            f"{g} = []\n{g}_ = {g}\n{g}_.append(lambda x: {value})\n{f} = {g}[0]",
            f"{g} = {{'f': get}}\n{f} = lambda x: {g}['f'](x)['v']",
            f"{g} = collections.defaultdict(int)\n{f} = lambda x: {g}[x] + len({g})",
            f"{g} = {{'it': iter(range(9))}}\n{f} = lambda x: sum(itertools.islice({g}['it'], 1))",
        )
        self.functions.append(f)
        return text

    def writer(self):
        f = self.fresh("f")
        body = self.under(["x"], self.write)
        self.writers.append(f)
        return f"def {f}(x):\n    before = get(x)['v']\n    {body}\n    return {{'n': before}}"

    def iterator(self):
        it, source = self.fresh("it"), self.items(1)
        text = self.pick(
            f"{it} = iter({source})",
            f"{it} = (get(k)['v'] for k in {source})",
            f"{it} = map(abs, {source}) if a else iter([1])",
            f"def {it}_():\n    return iter({source})\n{it} = {it}_()",
        )
        self.iterators.append(it)
        return text

    def round(self):
        self.writers = []  # a write that a later round repeats is held back for its author
        kinds = [
            *[self.statement] * 8,
            self.definition,
            self.definition,
            self.writer,
            self.iterator,
        ]
        return [self.pick(*kinds) for _ in range(self.chance.randint(2, 6))]


def program(seed):
    """The source of each round. The last statement hands every variable to `report`."""
    writer = Writer(seed)
    rounds = [writer.round() for _ in range(writer.chance.choice([1, 1, 2, 3]))]
    rounds[0][:0] = OPENING
    if writer.chance.random() < 0.3:
        rounds[-1].insert(len(rounds[-1]) - 1, writer.failing())
    rounds[-1] += [f"report([{', '.join(VARIABLES)}])", "answer('Finished.')"]
    return ["\n".join(statements) for statements in rounds]
