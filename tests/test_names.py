"""A class's name has one meaning."""

import ast
from collections import defaultdict
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Its structures have the names that they have in C, and are used only as `layouts.NAME`.
FROM_C = "implementations/pytorch/kernels/layouts.py"


@pytest.mark.parametrize("other_backend", ["pytorch", "tensorflow"])
def test_no_two_classes_share_a_name(other_backend):
    """The two backends write the same things, and so use the same names."""
    places = defaultdict(list)
    for path in (*ROOT.glob("audit/**/*.py"), *ROOT.glob("implementations/**/*.py")):
        place = path.relative_to(ROOT)
        if place.as_posix() != FROM_C and other_backend not in place.parts:
            for node in ast.parse(path.read_text(encoding="utf-8")).body:
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    places[node.name].append(place.as_posix())
    assert places["Record"] == ["audit/store/record.py"]
    assert not {name: files for name, files in places.items() if len(files) > 1}
