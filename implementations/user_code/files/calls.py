"""Which calls in a user's code take a path, and what they do with it."""

import ast
import re
from collections.abc import Iterable

LISTINGS = frozenset({"glob", "iglob", "rglob", "iterdir", "listdir", "scandir", "walk"})
SIZES = frozenset({"getsize", "stat"})
PROBES = frozenset({"exists", "is_file", "isfile", "is_dir", "isdir", *SIZES})
# By name, since many libraries open files in compiled code, where no hook of Python's sees it.
_READERS = re.compile(
    r"(safe_)?open(_memmap)?|load(_\w+|txt|mat)?|(im)?read(_\w+)?|genfromtxt|memmap|connect"
    r"|fromfile|(\w+_)?from_(file|pretrained|checkpoint)\w*|(?!\w*Temporary)\w*File|FileIO"
    r"|TFSMLayer|InferenceSession|run_path|restore|getlines?|\w+(Reader|Dataset)"
)
_WRITERS = re.compile(
    r"save\w*|(im)?write(_\w+)?|to_?(file|csv|json|pickle|parquet)|dump|\w*(FileHandler|Writer)"
    r"|basicConfig|touch|unlink|remove|rename|rmtree|mkdir|makedirs"
)
_CHANGING_METHODS = {"open", "write_text", "write_bytes", "touch", "unlink", "rename", "mkdir"}
_PATH_METHODS = {"open", "read_text", "read_bytes", *LISTINGS, *PROBES}
_PATH_KEYWORD = re.compile(r"f|fp|fname|name|location|\w*(file|path)\w*")
_WRITING_MODE = re.compile(r"[wax][bt+]*([:|]\w*)?")


def called_name(node: ast.AST) -> str:
    """The last part of a dotted name, and nothing for any other node."""
    return node.id if isinstance(node, ast.Name) else getattr(node, "attr", "")


class ReadingCalls:
    def __init__(self, trees: Iterable[ast.Module]) -> None:
        nodes = [node for tree in trees for node in ast.walk(tree)]
        names = [node for node in nodes if isinstance(node, ast.alias)]
        self._renamed = {alias.asname: alias.name for alias in names if alias.asname}
        own = {n for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}
        members = {member for n in own if isinstance(n, ast.ClassDef) for member in n.body}
        self._own = {n.name for n in own}
        self._own_bare = {n.name for n in own - members}
        self._imported = {(alias.asname or alias.name).split(".")[0] for alias in names}

    def reader(self, call: ast.Call) -> str:
        return self._renamed.get(name := called_name(call.func), name)

    def may_read(self, call: ast.Call) -> bool:
        name = self.reader(call)
        return bool(name in _PATH_METHODS or _READERS.fullmatch(name)) and not _writes(call)

    def read_arguments(self, call: ast.Call) -> list[ast.expr]:
        """Those that may be a path, among them the object of a method such as `read_text`."""
        if not self.may_read(call):
            return []
        name = self.reader(call)
        owner = _owner(call) if name in _PATH_METHODS else []
        # A path's own methods take a mode, an encoding or a pattern.
        if self._is_own(call) or (owner and name in ("read_text", "read_bytes")):
            return owner
        given = [each for place, each in _arguments(call) if is_path_place(name, place)]
        return owner + [each for each in given if not _is_mode(each)]

    def written_arguments(self, call: ast.Call) -> list[ast.expr]:
        """Those that may be a path which the call writes to or removes."""
        name = self.reader(call)
        if not (_WRITERS.fullmatch(name) or (_READERS.fullmatch(name) and _writes(call))):
            return []
        owner = _owner(call) if name in _CHANGING_METHODS else []
        # An open file's `write` takes text, which may well be the name of an input.
        if self._is_own(call) or name in ("write", "write_text", "write_bytes"):
            return owner
        given = _arguments(call)
        # `torch.save` and `joblib.dump` take the path second.
        second = call.args[1:2] if name in ("save", "dump") else []
        return owner + second + [each for place, each in given if is_path_place(name, place)]

    def _is_own(self, call: ast.Call) -> bool:
        if not (owner := _owner(call)):
            return self.reader(call) in self._own_bare
        root = ast.unparse(owner[0]).split(".")[0]
        return self.reader(call) in self._own and root not in self._imported - self._own


def is_path_place(function: str, place: int | str) -> bool:
    """`place` is an argument's position or keyword."""
    if isinstance(place, str):
        return bool(_PATH_KEYWORD.fullmatch(place))
    return place == (1 if function == "spec_from_file_location" else 0)


def _owner(call: ast.Call) -> list[ast.expr]:
    return [call.func.value] if isinstance(call.func, ast.Attribute) else []


def _arguments(call: ast.Call) -> list[tuple[int | str, ast.expr]]:
    return [*enumerate(call.args), *((k.arg or "", k.value) for k in call.keywords)]


def _is_mode(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value in ("r", "rb", "rt", "r+", "rb+", "r+b")


def _writes(call: ast.Call) -> bool:
    is_method = isinstance(call.func, ast.Attribute) and call.func.attr == "open"
    modes = [*call.args[0 if is_method else 1 : 2], *(k.value for k in call.keywords)]
    return any(isinstance(m, ast.Constant) and _WRITING_MODE.fullmatch(str(m.value)) for m in modes)
