"""Strict validation of parsed files, with one message that names the place and a remedy."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from audit.errors import InputError, unknown_name

ModelT = TypeVar("ModelT", bound=BaseModel)
Keys = Sequence[str | int]

_EXPECTED = {
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "string_type": "text in quotes",
    "tuple_type": "a list in [ ]",
    "dict_type": "a table",
    "model_type": "a table",
    "dataclass_type": "a table",
}


def dotted(keys: Keys) -> str:
    return ".".join(key if key.isprintable() else repr(key) for key in map(str, keys))


def validated(model: type[ModelT], raw: Mapping[str, Any], place: Callable[[Keys], str]) -> ModelT:
    """`place` words the keys that lead to the bad value."""
    try:
        # Through JSON, because only there does strict mode take a list for a tuple.
        return model.model_validate_json(json.dumps(raw, default=str), strict=True)
    except ValidationError as failure:
        # A misspelt key is also a missing one, and the spelling is the better thing to report.
        error = min(failure.errors(), key=lambda error: error["type"] == "missing")
        keys, schema = _follow(model.model_json_schema(), error["loc"])
        raise InputError(f"{place(keys)}: {_explain(error, schema)}") from None


def _follow(root: dict[str, Any], location: Keys) -> tuple[Keys, dict[str, Any]]:
    """The user's own keys in an error's location, and the schema of the last that is known."""
    keys: list[str | int] = []
    schema = root
    for key in location:
        options = [option for option in schema.get("anyOf", ()) if option != {"type": "null"}]
        if len(options) == 1 and "$ref" in options[0]:
            schema = root["$defs"][options[0]["$ref"].rpartition("/")[2]]
        if "discriminator" in schema:
            schema = {"$ref": schema["discriminator"]["mapping"][key]}
        elif isinstance(key, int):
            keys.append(key + 1)
            schema = schema.get("items", {})
        elif schema.get("type") == "object" and key != "[key]":
            keys.append(key)
            values = schema.get("additionalProperties") or schema
            schema = schema.get("properties", {}).get(key, values)
        if "$ref" in schema:
            schema = root["$defs"][schema["$ref"].rpartition("/")[2]]
    return keys, schema


def _explain(error: Mapping[str, Any], schema: dict[str, Any]) -> str:
    kind, value = error["type"], error["input"]
    if kind in ("extra_forbidden", "unexpected_keyword_argument"):
        return unknown_name("key", str(error["loc"][-1]), schema.get("properties", ()))
    if kind == "missing":
        return "this key is required; add it"
    if kind == "value_error":
        return str(error["ctx"]["error"])
    options = schema.get("anyOf", [schema])
    values = (name for option in options for name in option.get("enum", [option.get("const")]))
    choices = [name for name in values if isinstance(name, str)]
    if kind == "literal_error" and isinstance(value, str) and choices:
        takes_code = {"$ref": "#/$defs/UserCode"} in schema.get("anyOf", ())
        return unknown_name("value", value, [*choices, "FILE.py:NAME"] if takes_code else choices)
    shown = json.dumps(value, ensure_ascii=False)[:80]
    if kind in _EXPECTED:
        return f"expected {_EXPECTED[kind]}, not {shown}"
    return f"{error['msg'].replace('Input should be', 'must be')}, not {shown}"
