import hashlib
from importlib.resources import files

import pytest

from audit.checks.crosscheck.cases import all_cases, select_cases
from audit.checks.crosscheck.inputs import examples
from audit.checks.crosscheck.reference import load_reference
from audit.study.loading import load_protocol, shipped_protocols
from audit.study.resolution import arm_settings
from implementations.models import NETWORKS

RECORDED = {
    "mnist": "cbd1f7199d7ae3bf522a5a31153c0f55e433c31493f1888d3809beb93e9954f6",
    "smallnorb": "79d84f09da28f7421c96b520a4fec2f9dd689159169c5a966f19498a93ce9a5a",
    "multimnist": "8659cb3f57237ac14504222bc8f179c0fc281517d3414bd3a7296bd0301d2844",
    "capsnet": "f79365a8a5e1a331cfa30b2ac80b7861d4b6e92b68595c588f61d4c72b6480dc",
}


def test_every_arm_has_one_case():
    cases = all_cases()
    descriptions = {case.description for case in cases}
    assert len(descriptions) == len({case.name for case in cases}) == len(cases)
    for protocol in shipped_protocols():
        arms = arm_settings(load_protocol(protocol))
        assert {settings.model for settings in arms.values()} <= descriptions


def test_a_level_that_no_arm_uses_has_a_case():
    (case,) = select_cases(names=["smallnorb/coupling=uniform"])
    assert (case.description.coupling, case.description.classes) == ("uniform", 5)


def test_exactly_the_authors_networks_have_recorded_numbers():
    assert [case.name for case in all_cases() if load_reference(case)] == list(NETWORKS)


@pytest.mark.parametrize("network", RECORDED)
def test_the_recorded_numbers_are_unchanged(network):
    content = (files("audit.checks.crosscheck") / "recorded" / f"{network}.json").read_bytes()
    assert hashlib.sha256(content).hexdigest() == RECORDED[network]


def test_the_first_pairs_hold_one_that_shares_a_class_and_one_that_does_not():
    (case,) = select_cases(names=["multimnist"])
    first, second = examples(case).labels[:3].T
    assert set(first == second) == {True, False}
