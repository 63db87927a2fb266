"""Cross-checks every variant on a narrow network. `.ci/run` checks the authors' at full size."""

from dataclasses import replace

import pytest

from audit.checks.crosscheck.cases import all_cases
from audit.checks.crosscheck.pairing import pair_backends
from audit.checks.crosscheck.running import check_case
from implementations.registry import BUILT_IN
from tests.checks.networks import narrowed

pytestmark = pytest.mark.slow

VARIANTS = {case.name: case for case in all_cases() if case.variant}
# The narrowest that the compiled kernels serve.
COMPILED = {"maps": (16, 16, 16, 32), "width": 16}


@pytest.mark.parametrize("case", VARIANTS.values(), ids=VARIANTS)
def test_the_backends_and_the_kernels_agree(worker, case):
    has_kernels = "mnist" in case.network
    narrow = narrowed(case.description, **COMPILED if has_kernels else {})
    # The convolutional decoder has no width to narrow, and takes most of the time.
    if narrow.decoder == "convolutional" and "decoder" not in case.variant:
        narrow = replace(narrow, decoder="dense")
    workers = {name: worker(name) for name in BUILT_IN}
    result = check_case(replace(case, description=narrow), pair_backends(BUILT_IN), workers)
    fast_paths = has_kernels + len(BUILT_IN) * (narrow.decoder == "convolutional")
    assert [each.first_failure for each in result.comparisons] == [None] * (1 + fast_paths)
    assert not result.unsupported
