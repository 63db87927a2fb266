from pathlib import Path

import pytest

from audit.cli.options import check_suffix
from audit.errors import InputError


@pytest.mark.parametrize(("name", "stem"), [("model-v1.2", "model-v1.2"), ("v1.2.PT", "v1.2")])
def test_the_advised_name_loses_only_a_format(name, stem):
    with pytest.raises(InputError) as refusal:
        check_suffix("--out", Path(name), ".safetensors")
    assert str(refusal.value).endswith(f"name it {stem}.safetensors")
