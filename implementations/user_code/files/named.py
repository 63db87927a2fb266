"""Finds the files that a user's code reads from its text, without running any of it."""

import ast
import itertools
import operator
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any

from implementations.user_code.files.calls import LISTINGS, PROBES, SIZES, ReadingCalls, called_name

BESIDE = "{folder}/"
"""Begins a path that the code makes from `__file__`."""
DECLARATION = "READS"
"""A list in a user's file, of the paths that cannot be worked out from its text."""
PROBE_DECLARATION = "LOOKS_FOR"
"""The same for paths that it only tests, so that they are not copied."""

_MOST_VALUES = 1_000
_MOST_CHARACTERS = 4_096
_WIDE_FORMAT = re.compile(r"\d{4}|\*")
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Scope = _Function | ast.Lambda | ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Div: operator.truediv,
    ast.Mod: lambda text, values: None if _WIDE_FORMAT.search(str(text)) else text % values,
}
# These take a method's object as their first argument. None of them looks at the disk.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Path", "PurePath", "PosixPath", "joinpath"), PurePath),
    **dict.fromkeys(("resolve", "absolute", "expanduser", "abspath", "realpath"), lambda x: x),
    **dict.fromkeys(("str", "fspath", "as_posix"), str),
    **dict.fromkeys(("cwd", "getcwd"), PurePath),
    **{name: getattr(os.path, name) for name in ("join", "dirname", "normpath")},
    **{name: getattr(PurePath, name) for name in ("with_name", "with_suffix", "with_stem")},
    "home": lambda: PurePath("~"),
    "range": range,
    "format": lambda text, *values: None if _WIDE_FORMAT.search(text) else text.format(*values),
    "replace": str.replace,
}


@dataclass(frozen=True)
class NamedPaths:
    """By what the code does with them."""

    read: set[str] = field(default_factory=set)
    probed: set[str] = field(default_factory=set)
    """Only tested for being there, or measured."""
    measured: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)
    """Tested, and written or removed, but not read. They would make each run another."""


def spelled(path: str, folder: Path) -> str:
    """One spelling on every machine. `folder` is the imaginary one of the code's `__file__`."""
    if Path(path).is_relative_to(Path(*folder.parts[:2])):
        return BESIDE + Path(os.path.relpath(path, folder)).as_posix()
    return path


def located(path: str, folder: Path) -> str:
    """The absolute path that a spelling stands for, if the code is in `folder`."""
    given = folder / path.removeprefix(BESIDE) if path.startswith(BESIDE) else path
    return os.path.abspath(os.path.expanduser(given))  # noqa: PTH100, PTH111 (they never raise)


def named_paths(sources: Mapping[Path, str], entry: str, folder: Path) -> NamedPaths:
    """What the code may use, on loading or from `entry`. Sources are by `__file__`, in `folder`.

    A path that is only mentioned, written to, or read by a function that nothing uses is left out.
    """
    trees = {file: _with_locals_apart(ast.parse(source), file) for file, source in sources.items()}
    nodes = list(_reachable(trees, entry))
    calls, values = ReadingCalls(trees.values()), _Values(nodes)

    def paths(*arguments: ast.expr, file: Path = Path()) -> set[str]:
        found = [value for argument in arguments for value in values.of(argument, file)]
        found += [path for listed in found if isinstance(listed, tuple) for path in listed]
        return {
            spelled(os.path.normpath(p), folder) for p in found if isinstance(p, str | PurePath)
        }

    by_reader, written = defaultdict[str, set[str]](set), set[str]()
    for file, node in nodes:
        if isinstance(node, ast.Call):
            by_reader[calls.reader(node)] |= paths(*calls.read_arguments(node), file=file)
            written |= paths(*calls.written_arguments(node), file=file)

    def given_to(readers: Iterable[str]) -> set[str]:
        return {path for reader in readers for path in by_reader[reader]}

    declared, read = paths(ast.Name(DECLARATION)), given_to(by_reader.keys() - PROBES - LISTINGS)
    probed = (given_to(PROBES) | paths(ast.Name(PROBE_DECLARATION))) - declared
    # The folder of `__file__` is imaginary, so what is there was never written by a trial.
    outputs = {path for path in (probed & written) - read if not path.startswith(BESIDE)}
    return NamedPaths(
        read=read | declared,
        probed=probed - read - outputs,
        measured=given_to(SIZES),
        outputs=outputs,
    )


def _with_locals_apart(tree: ast.Module, file: Path) -> ast.Module:
    """One function's `path` may be a log's, and another's a file to read. Each gets a suffix."""
    scopes = [node for node in ast.walk(tree) if isinstance(node, _Scope)]
    for number, scope in enumerate(reversed(scopes)):
        nodes = list(ast.walk(scope))
        names, parameters = (
            [n for n in nodes if isinstance(n, ast.Name)],
            [n for n in nodes if isinstance(n, ast.arg)],
        )
        own = {n.id for n in names if isinstance(n.ctx, ast.Store)} | {n.arg for n in parameters}
        own -= {name for n in nodes if isinstance(n, ast.Global | ast.Nonlocal) for name in n.names}
        renamed = {name: f"{name} {file} {number}" for name in own if " " not in name}
        for name in names:
            name.id = renamed.get(name.id, name.id)
        for parameter in parameters:
            parameter.arg = renamed.get(parameter.arg, parameter.arg)
    return tree


def _reachable(trees: Mapping[Path, ast.Module], entry: str) -> Iterator[tuple[Path, ast.AST]]:
    unused = defaultdict[str, list[tuple[Path, ast.AST]]](list)
    waiting: list[tuple[Path, ast.AST]] = [(Path(), ast.Name(entry))]
    for file, tree in trees.items():
        for statement in tree.body:
            if isinstance(statement, _Function) and not statement.decorator_list:
                unused[statement.name].append((file, statement))
            elif isinstance(statement, ast.ClassDef) and not statement.decorator_list:
                unused[statement.name].append((file, statement))
                # Its body runs on loading, used or not.
                waiting += [(file, s) for s in statement.body if not isinstance(s, _Function)]
            elif not _is_for_scripts(statement):
                waiting.append((file, statement))
    while waiting:
        file, start = waiting.pop()
        for node in ast.walk(start):
            yield file, node
            renamed = isinstance(node, ast.alias) and node.asname and node.name
            waiting += unused.pop(renamed or called_name(node), [])


def _is_for_scripts(statement: ast.stmt) -> bool:
    is_lone_if = isinstance(statement, ast.If) and not statement.orelse
    return is_lone_if and ast.unparse(statement).startswith("if __name__ == '__main__':")


class _Values:
    """The constants that an expression can have. A name has all that it is ever given."""

    def __init__(self, nodes: list[tuple[Path, ast.AST]]) -> None:
        self._given = defaultdict[str, list[tuple[Path, ast.expr]]](list)
        self._known: dict[str, list[Any]] = {}
        functions = {node.name: node for _, node in nodes if isinstance(node, _Function)}
        for _, node in nodes:
            for method in node.body if isinstance(node, ast.ClassDef) else ():
                if isinstance(method, _Function) and method.name == "__init__":
                    functions[getattr(node, "name", "")] = method
        for file, node in nodes:
            for name, value in _bindings(node, functions):
                self._given[name].append((file, value))

    def of(self, node: ast.expr, file: Path) -> list[Any]:
        return list(dict.fromkeys(itertools.islice(self._each(node, file), _MOST_VALUES)))

    def _named(self, name: str) -> list[Any]:
        if name not in self._known:
            self._known[name] = []
            self._known[name] = [v for file, node in self._given[name] for v in self.of(node, file)]
        return self._known[name]

    def _each(self, node: ast.expr, file: Path) -> Iterator[Any]:
        def applied(function: Callable[..., Any], *arguments: ast.expr) -> Iterator[Any]:
            return _results(function, [self.of(argument, file) for argument in arguments])

        match node:
            case ast.Constant(value):
                yield value
            case ast.Name("__file__"):
                yield str(file)
            case ast.Name(name):
                yield from self._named(name)
            case ast.Attribute(owner, name):
                if name in ("parent", "parents", "stem", "name"):
                    yield from applied(operator.attrgetter(name), owner)
                yield from self._named(name)
            case ast.List(items) | ast.Tuple(items) | ast.Set(items):
                yield tuple(value for item in items for value in self.of(item, file))
            case ast.ListComp(item) | ast.GeneratorExp(item) | ast.SetComp(item):
                yield tuple(self.of(item, file))
            case ast.Starred(sequence):
                for items in self.of(sequence, file):
                    yield from items if isinstance(items, tuple | range) else ()
            case ast.Subscript(_, ast.Constant(str(key))):
                yield from self._named(f"[{key}]")
            case ast.Subscript(owner, index):
                yield from applied(operator.getitem, owner, index)
            case ast.IfExp(_, first, second):
                yield from (*self.of(first, file), *self.of(second, file))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                yield from applied(_OPERATORS[type(sign)], left, right)
            case ast.JoinedStr(parts):
                yield from applied(lambda *texts: "".join(texts), *parts)
            case ast.FormattedValue(value, _, spec):
                form = ast.JoinedStr(
                    [ast.Constant("{:"), spec or ast.Constant(""), ast.Constant("}")]
                )
                yield from applied(_FUNCTIONS["format"], form, value)
            case ast.Call(function, arguments) if (name := called_name(function)) in _FUNCTIONS:
                owned = isinstance(function, ast.Attribute) and self.of(function.value, file)
                itself = [function.value] if isinstance(function, ast.Attribute) and owned else []
                yield from applied(_FUNCTIONS[name], *itself, *arguments)
            case ast.Call(function):
                yield from self._named(f"{called_name(function)}()")


def _results(function: Callable[..., Any], choices: Iterable[list[Any]]) -> Iterator[Any]:
    for arguments in itertools.islice(itertools.product(*choices), _MOST_VALUES):
        with suppress(TypeError, ValueError, LookupError, AttributeError, ArithmeticError):
            if len(str(result := function(*arguments))) <= _MOST_CHARACTERS:
                yield result


def _bindings(node: ast.AST, functions: Mapping[str, _Function]) -> Iterator[tuple[str, ast.expr]]:
    """A starred value stands for each of its items, `f()` for a result, and `[k]` for an entry."""
    match node:
        case ast.Assign(targets, value):
            for target in targets:
                pairs = getattr(target, "elts", [target]), getattr(value, "elts", [value])
                unpacked = zip(*pairs, strict=False) if hasattr(target, "elts") else None
                yield from ((called_name(t), v) for t, v in unpacked or [(target, value)])
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
            yield called_name(target), value
        case ast.For(target, sequence) | ast.comprehension(target, sequence):
            yield called_name(target), ast.Starred(sequence)
        case ast.Dict(keys, items):
            entries = zip(keys, items, strict=True)
            yield from ((f"[{k.value!s}]", v) for k, v in entries if isinstance(k, ast.Constant))
        case ast.FunctionDef(name, signature):
            given = zip(signature.args[::-1], signature.defaults[::-1], strict=False)
            for parameter, default in (
                *given,
                *zip(signature.kwonlyargs, signature.kw_defaults, strict=True),
            ):
                yield from [(parameter.arg, default)] if default else []
            returns = (inner for inner in ast.walk(node) if isinstance(inner, ast.Return))
            yield from ((f"{name}()", inner.value) for inner in returns if inner.value)
        case ast.Call(function, arguments, keywords) if called_name(function) in functions:
            signature = functions[called_name(function)].args
            names = {p.arg.split()[0]: p.arg for p in (*signature.args, *signature.kwonlyargs)}
            in_order = (name for plain, name in names.items() if plain not in ("self", "cls"))
            yield from zip(in_order, arguments, strict=False)
            yield from ((names[k.arg], k.value) for k in keywords if k.arg and k.arg in names)
