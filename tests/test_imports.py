"""Imports run one way."""

import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

# A part of `audit` may import those on later lines, and no other.
LAYERS = [
    {"__main__"},
    {"capsnet"},
    {"cli"},
    {"api"},
    {"logs"},
    {"report", "checks"},
    {"runner"},
    {"analysis"},
    {"store"},
    {"study"},
    {"data", "stats"},
    {"atomic"},
    {"errors", "schema", "version", "counts", "durations", "seed_lists", "registry", "__init__"},
]
DEPTH = {part: depth for depth, layer in enumerate(LAYERS) for part in layer}
FRAMEWORKS = {"torch": "pytorch", "tensorflow": "tensorflow", "keras": "tensorflow"}


def imports(package):
    """Each import, as the part of the package that makes it and the name's components."""
    for path in (ROOT / package).rglob("*.py"):
        part = path.relative_to(ROOT / package).with_suffix("").parts[0]
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                assert not getattr(node, "level", 0), f"{path} has a relative import"
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((part, (prefix + alias.name).split(".")) for alias in node.names)


def test_the_parts_of_audit_import_only_downwards():
    edges = {(part, name[1]) for part, name in imports("audit") if name[0] == "audit"}
    assert ("runner", "store") in edges
    upwards = {(a, b) for a, b in edges if a != b and DEPTH[a] >= DEPTH[b]}
    assert {a for a, _ in upwards} == {"registry"}


def test_only_the_registry_names_the_paper():
    importers = {part for part, name in imports("audit") if name[:2] == ["audit", "capsnet"]}
    assert importers == {"capsnet", "registry"}
    named = [p for p in (ROOT / "audit").rglob("*.py") if "audit.capsnet" in p.read_text("utf-8")]
    assert {path.relative_to(ROOT / "audit").parts[0] for path in named} == {
        "capsnet",
        "registry.py",
    }


def test_the_statistics_know_of_no_record():
    assert {name[1] for _, name in imports("audit/stats") if name[0] == "audit"} == {"stats"}


def test_the_runner_imports_from_scheduling_to_workers_to_the_trial():
    order = ["scheduling", "workers", "trial"]
    inside = [
        (a, name[2]) for a, name in imports("audit/runner") if name[:2] == ["audit", "runner"]
    ]
    assert ("scheduling", "trial") in inside
    assert not [(a, b) for a, b in inside if order.index(a) > order.index(b)]


def test_audit_imports_no_framework_and_no_backend():
    for part, name in imports("audit"):
        assert name[0] not in FRAMEWORKS, part
        assert name[0] != "implementations" or name[1] not in FRAMEWORKS.values(), part


def test_the_backends_are_independent_of_audit_and_of_each_other():
    for part, name in imports("implementations"):
        assert name[0] != "audit", part
        assert FRAMEWORKS.get(name[0], part) == part, part
        if name[0] == "implementations" and name[1] in FRAMEWORKS.values():
            assert name[1] == part, part


def test_help_loads_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "audit", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in loaded
    assert not loaded & {"numpy", "pydantic", "rich", "pandas", "matplotlib", *FRAMEWORKS}
