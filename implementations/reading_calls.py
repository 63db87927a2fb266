"""Which calls in a user's code take the path of something to read."""

import ast
import re
from collections.abc import Iterable

LISTINGS = frozenset({"glob", "iglob", "rglob", "iterdir", "listdir", "scandir", "walk"})
PROBES = frozenset({"exists", "is_file", "isfile", "is_dir", "isdir", "getsize", "stat"})
# By name, since many libraries open files in compiled code, where no hook of Python's sees it.
_READERS = re.compile(
    r"(safe_)?open(_memmap)?|load(_\w+|txt|mat)?|(im)?read(_\w+)?|genfromtxt|memmap|connect"
    r"|fromfile|(\w+_)?from_(file|pretrained|checkpoint)\w*|(?!\w*Temporary)\w*File|FileIO"
    r"|TFSMLayer|InferenceSession|run_path|restore|\w+(Reader|Dataset)"
)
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
        self._own = {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}
        imports = (node for node in nodes if isinstance(node, ast.Import))
        self._imported = {(a.asname or a.name).split(".")[0] for i in imports for a in i.names}

    def reader(self, call: ast.Call) -> str:
        return self._renamed.get(name := called_name(call.func), name)

    def path_arguments(self, call: ast.Call) -> list[ast.expr]:
        """Those that may be a path, among them the object of a method such as `read_text`."""
        name = self.reader(call)
        if not (name in _PATH_METHODS or _READERS.fullmatch(name)) or _writes(call):
            return []
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        root = ast.unparse(owner).split(".")[0] if owner else None
        if name in self._own and root not in self._imported and name not in _PATH_METHODS:
            return []
        given = call.args[: 2 if name == "spec_from_file_location" else 1][-1:]
        given += [k.value for k in call.keywords if _PATH_KEYWORD.fullmatch(k.arg or "")]
        if owner and name in _PATH_METHODS:
            # A path's own methods take a mode, an encoding or a pattern.
            takes_path = name not in ("read_text", "read_bytes")
            given = [owner, *(each for each in given if takes_path and not _is_mode(each))]
        return [each for each in given if not isinstance(each, ast.Starred)]


def _is_mode(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value in ("r", "rb", "rt", "r+", "rb+", "r+b")


def _writes(call: ast.Call) -> bool:
    is_method = isinstance(call.func, ast.Attribute) and call.func.attr == "open"
    modes = [*call.args[0 if is_method else 1 : 2], *(k.value for k in call.keywords)]
    return any(isinstance(m, ast.Constant) and _WRITING_MODE.fullmatch(str(m.value)) for m in modes)
