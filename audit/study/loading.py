"""Reads protocol and axis files, as people and their editors save them."""

import json
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w

from audit.data.interface import DataIdentity
from audit.data.registry import DATASETS
from audit.errors import InputError, unknown_name
from audit.schema import content_hash
from audit.study import limits
from audit.study.dictionaries import DEFAULT_NAME, LABEL, ProtocolText
from audit.study.grids import expand_grids
from audit.study.protocol import PROTOCOL_FORMAT, AxisFile, Protocol
from audit.study.references import CODE_KEYS, is_reference, move_references, read_references
from audit.study.validation import Keys, dotted, validated
from implementations.user_code import UserCode, parse_reference

Raw = dict[str, Any]
ProtocolSource = str | Path | ProtocolText

# Every other string in a file is a name, and names ignore letter case.
_PROSE = {"title", "description", "paper_says", "section", "where", "note"}
_PROSE |= {"citation", "source", "url", "repository", "commit"}
_PATHS = {"protocol"}
PLAIN = "plain"
"""The axis file of a protocol with a `[paper]`."""
# TOML's four kinds of string, and its comments. An unclosed string matches too, so no text is
# scanned twice.
_STRING_OR_COMMENT = re.compile(
    r'"""(?:[^"\\]|\\.|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'
    r"|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*'?|#[^\n]*",
    re.DOTALL,
)


@dataclass(frozen=True)
class ProtocolFile:
    protocol: Protocol
    source: str
    """What to pass to `--protocol`: a shipped protocol's name, or the path as it was given."""
    code: Mapping[str, UserCode] = field(default_factory=dict)
    """By each `FILE.py:NAME` in it."""
    grids: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The arms that each arm with lists of values has become."""
    data: DataIdentity | None = None
    """Once it is known. The networks follow from a user's images."""
    paths: tuple[Path, ...] = ()
    """A user's protocol, the files that it extends, and its code."""
    text: ProtocolText | None = None
    """If it is in no file."""

    @property
    def version(self) -> str:
        """Changes with anything in the protocol or its code, other than the protocol's wording."""
        code = {reference: own.sha256 for reference, own in self.code.items()}
        return content_hash((_without_prose(self.protocol.model_dump(mode="json")), code))[:12]

    def error(self, keys: Keys, problem: str) -> InputError:
        return InputError(f"{self.source}: {dotted(keys)}: {problem}")


def merged(base: Raw, changes: Raw) -> Raw:
    """`base` with `changes` laid over it, table by table."""
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def shipped_protocols() -> list[str]:
    names = (entry.name for entry in files("protocols").iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def is_shipped(protocol: Protocol) -> bool:
    """Whether it is one of the package's own protocols, or a copy that differs only in wording."""
    return protocol.name in shipped_protocols() and (
        _without_prose(protocol.model_dump())
        == _without_prose(load_protocol(protocol.name).protocol.model_dump())
    )


def _without_prose(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: _without_prose(item)
        for key, item in value.items()
        if key not in _PROSE or isinstance(item, dict)
    }


def load_protocol(source: ProtocolSource, instead_on: str | None = None) -> ProtocolFile:
    """Read a shipped protocol by name, or a file, perhaps for another data set than its own."""
    label, folder, paths, text = str(source), Path(), list[Path](), None
    if isinstance(source, ProtocolText):
        label, text = LABEL, source
        raw = _extended(source.toml, folder, label, paths)
        raw.setdefault("name", DEFAULT_NAME)
    elif label.lower() in shipped_protocols():
        label = label.lower()
        raw = shipped_toml(f"{label}.toml")
    else:
        folder, paths = Path(source).parent, [Path(source)]
        raw = _extended(_read(Path(source)), folder, label, paths)
        raw.setdefault("name", _as_utf8(Path(source).stem).lower())
    dataset = raw.get("dataset")
    if isinstance(dataset, str) and dataset not in DATASETS:
        raise InputError(f"{label}: dataset: {unknown_name('data set', dataset, DATASETS)}")
    if instead_on:
        if dataset not in (None, instead_on, (like := DATASETS[instead_on].axes_like)):
            raise InputError(
                f"--dataset: the arms of {label} belong to {dataset}; take a protocol whose "
                f"dataset is {like} or {instead_on}, or give other files with --data-dir"
            )
        if dataset not in (None, instead_on):
            raw.pop("claims", None)  # They are about other data.
        dataset = raw["dataset"] = instead_on
    if "claims" in raw and "paper" not in raw:
        raise InputError(f"{label}: claims: say whose they are; add a [paper] with its title")
    if isinstance(dataset, str):
        if "paper" in raw:
            _start_plain(raw, dataset, label)
        raw = merged({"axes": _axis_file(PLAIN if "paper" in raw else dataset)["axes"]}, raw)
    code = read_references(raw, folder, label)
    grids: dict[str, tuple[str, ...]] = {}
    if isinstance(raw.get("arms"), dict):
        raw["arms"], grids = expand_grids(raw["arms"], label)
    protocol = validated(Protocol, raw, lambda keys: f"{label}: {dotted(keys)}")
    for reference, own in code.items():
        main = folder / parse_reference(reference)[0]
        paths += [main, *(main.parent / module for module, _ in own.modules)]
    return ProtocolFile(protocol, _as_utf8(label), code, grids, paths=tuple(paths), text=text)


def as_file_in(folder: Path, text: ProtocolText) -> bytes:
    """The same protocol, for a file in that folder."""
    raw = {"name": DEFAULT_NAME} | parse(text.toml, LABEL)
    back = Path(os.path.relpath(Path.cwd(), folder.resolve()))
    move_references(raw, back)
    if "extends" in raw and folded_name(raw["extends"]) not in shipped_protocols():
        raw["extends"] = str(back / raw["extends"])
    return tomli_w.dumps(raw).encode()


def _start_plain(raw: Raw, dataset: str, label: str) -> None:
    if raw["name"] in shipped_protocols():
        raise InputError(f"{label}: a protocol with a [paper] needs a name that none of ours has")
    plain = load_axes(PLAIN).settings.data.keys()
    fitting = [name for name, d in DATASETS.items() if plain <= d.settings_type.model_fields.keys()]
    if dataset not in fitting:
        raise InputError(
            f"{label}: dataset: {dataset} has no plain pipeline, which a [paper] starts from; "
            f"take {' or '.join(fitting)}"
        )
    # The rules that choose a checkpoint need each epoch's score.
    for budget in _tables(raw.get("budgets")).values():
        budget.setdefault("evaluate", "every-epoch")


@cache
def load_axes(dataset: str) -> AxisFile:
    return validated(AxisFile, _axis_file(dataset), lambda keys: f"axes/{dataset}: {dotted(keys)}")


def parse(content: bytes, label: str) -> Raw:
    """TOML, with its names in lower case."""
    if len(content) > limits.PROTOCOL_BYTES:
        raise InputError(f"{label}: a protocol may be at most {limits.PROTOCOL_BYTES:,} bytes")
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{label}: line {line} is not UTF-8 text; save it as UTF-8") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    _check_key_lengths(text, label)
    try:
        raw = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{label}: not valid TOML: {error}{_quoted_line(text, error)}") from None
    return dict(_folded(raw, label, ()))


def read_toml(path: Path) -> Raw:
    """A user's file other than a protocol."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such file")
    return parse(_read(path), str(path))


def folded_name(name: str) -> str:
    """The one spelling of a name, whatever its letter case, width or surrounding space."""
    return unicodedata.normalize("NFKC", _as_utf8(name)).strip().lower()


def _as_utf8(text: str) -> str:
    """In an ASCII locale, an accent in an argument or a file's name arrives as escaped bytes."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def _check_key_lengths(text: str, label: str) -> None:
    """Before parsing, whose time and memory grow with the square of a dotted key's parts."""
    bare = _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)
    for number, line in enumerate(bare.split("\n"), start=1):
        if any(part.count(".") > limits.DEPTH for part in re.split("[=,]", line)):
            raise InputError(f"{label}: line {number}: nested more deeply than any setting is")


def _quoted_line(text: str, error: Exception) -> str:
    """With escapes, because the cause is often a character that cannot be seen."""
    if not (found := re.search(r"at line (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(found[1]) - 1]
    return f": {line[:80]!a}"


def _folded(value: Any, label: str, keys: tuple[str, ...]) -> Any:
    if len(keys) > limits.DEPTH:
        raise InputError(f"{label}: {dotted(keys)}: nested more deeply than any setting is")
    if isinstance(value, str):
        if keys == ("extends",) or (keys[-1] in CODE_KEYS and is_reference(value)):
            return value.strip()
        return value if (_PROSE | _PATHS).intersection(keys[-1:]) else folded_name(value)
    if isinstance(value, list):
        if len(value) > limits.LIST_ITEMS:
            raise InputError(
                f"{label}: {dotted(keys)}: more than the limit of {limits.LIST_ITEMS:,} items"
            )
        # The key is repeated so that each item still knows it, and the depth still grows.
        return [_folded(item, label, (*keys, keys[-1])) for item in value]
    if not isinstance(value, dict):
        return value
    table: Raw = {}
    for key, item in value.items():
        name = folded_name(key)
        if name in table:
            raise InputError(
                f"{label}: {dotted((*keys, key))}: given twice (names ignore case); keep one"
            )
        table[name] = _folded(item, label, (*keys, name))
    return table


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(limits.PROTOCOL_BYTES + 1)
    except FileNotFoundError:
        problem = unknown_name("protocol", str(path), shipped_protocols())
        raise InputError(f"there is no such file, and it is an {problem}") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read the protocol: {error.strerror}") from None


def _extended(content: bytes, folder: Path, label: str, read: list[Path]) -> Raw:
    """The protocol, laid over the one that it `extends`, if any, whose file joins `read`."""
    raw = parse(content, label)
    if type(version := raw.get("format")) is int and version > PROTOCOL_FORMAT:
        raise InputError(
            f"{label}: format {version} is newer than this release reads ({PROTOCOL_FORMAT}); "
            "upgrade capsnet-audit"
        )
    if (parent := raw.pop("extends", None)) is None:
        return raw
    inherited = _parent(str(parent), folder, read, f"{label}: extends")
    for own in ("name", "title", "description"):
        inherited.pop(own, None)
    if isinstance(raw.get("design"), dict):
        _make_way_for_design(inherited, raw)
    own_budgets, parents_budgets = (_tables(each.get("budgets")) for each in (raw, inherited))
    for name in own_budgets.keys() & parents_budgets.keys():
        budget, parents = own_budgets[name], parents_budgets[name]
        # Either kind of stop replaces the other.
        for stop in ("steps", "epochs") if budget.keys() & {"steps", "epochs"} else ():
            parents.pop(stop, None)
        # The looks were fixed for the parent's number of trials.
        if budget.get("trials") not in (None, parents.get("trials")):
            parents.pop("looks", None)
    return merged(inherited, raw)


def _make_way_for_design(inherited: Raw, raw: Raw) -> None:
    """It replaces the parent's comparisons. The reference stays, with the arms it builds on."""
    inherited.pop("vary", None)
    arms, kept = _tables(merged(inherited, raw).get("arms")), []
    name = raw.get("reference", inherited.get("reference", "code"))
    while isinstance(name, str) and name in arms and name not in kept:
        kept.append(name)
        name = arms[name].get("base")
    inherited["arms"] = {
        name: {key: value for key, value in arm.items() if key not in ("against", "budgets")}
        for name, arm in _tables(inherited.get("arms")).items()
        if name in kept
    }
    for budget in _tables(inherited.get("budgets")).values():
        budget.pop("looks", None)
        budget.pop("against", None)
    if "factors" in raw["design"]:
        for key in ("factors", "runs"):
            _tables(inherited).get("design", {}).pop(key, None)


def _parent(name: str, folder: Path, read: list[Path], place: str) -> Raw:
    if folded_name(name) in shipped_protocols():
        return shipped_toml(f"{folded_name(name)}.toml")
    if not os.path.isfile(path := folder / name):  # noqa: PTH113 (it never raises)
        unknown = unknown_name("protocol", name, shipped_protocols())
        raise InputError(f"{place}: {f'there is no file {path}' if path.suffix else unknown}")
    if any(path.samefile(child) for child in read):
        raise InputError(f"{place}: {path} extends itself, directly or through other files")
    if len(read) == limits.EXTENDED_FILES:
        raise InputError(f"{place}: more than the limit of {limits.EXTENDED_FILES} files in a row")
    read.append(path)
    inherited = _extended(_read(path), path.parent, str(path), read)
    move_references(inherited, Path(name).parent)
    return inherited


def _tables(value: Any) -> dict[str, Raw]:
    items = value.items() if isinstance(value, dict) else ()
    return {name: table for name, table in items if isinstance(table, dict)}


def _axis_file(dataset: str) -> Raw:
    if dataset == PLAIN:
        return shipped_toml(f"axes/{PLAIN}.toml")
    like = DATASETS[dataset].axes_like
    under = {"axes": _axis_file(like)["axes"]} if like else shipped_toml("axes/common.toml")
    return merged(under, shipped_toml(f"axes/{dataset}.toml"))


def shipped_toml(name: str) -> Raw:
    return parse(files("protocols").joinpath(name).read_bytes(), name)
