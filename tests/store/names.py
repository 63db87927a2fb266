"""The names that stored files and other people's programs depend on, as they are now."""

import dataclasses

from audit import api
from audit.capsnet import stored
from audit.cli import VERBS, main
from audit.store import benchmark, checkpoint, crosscheck, manifest, record, side_files
from audit.store.documents import Kind
from implementations import interface, models, tensorflow


def _key_paths(schema, definitions, prefix):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    for key, value in schema.get("properties", {}).items():
        yield f"{prefix}.{key}"
        yield from _key_paths(value, definitions, f"{prefix}.{key}")
    nested = [schema.get("items"), schema.get("additionalProperties")]
    for inner in (*nested, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(inner, dict):
            yield from _key_paths(inner, definitions, prefix)


def stored_keys():
    modules = (benchmark, checkpoint, crosscheck, manifest, stored, record, side_files)
    kinds = [kind for module in modules for kind in vars(module).values() if isinstance(kind, Kind)]
    for kind in kinds:
        schema = kind.model.model_json_schema()
        yield from _key_paths(schema, schema.get("$defs", {}), kind.name)


def flags():
    for verb in VERBS:
        for parameter in main.get_command(None, verb).params:
            yield from (f"{verb} {flag}" for flag in parameter.opts)


def python_names():
    for module in (api, models, tensorflow):
        yield from (f"{module.__name__}.{name}" for name in module.__all__)
    shapes = (api.RunOptions, api.RunSummary, api.PlanSummary, interface.Batch, interface.State)
    for shape in shapes:
        yield from (f"{shape.__name__}.{field.name}" for field in dataclasses.fields(shape))
    for contract in (interface.Backend, interface.Network):
        yield from (f"{contract.__name__}.{name}" for name in vars(contract) if name[0] != "_")


def columns(store):
    yield from api.load_results(store).columns
