"""For the tests of `crosscheck --module` that run inside a framework's process."""

from audit.capsnet.port.examination import Request, check
from tests.words import says


def examined(make, loss=None, optimiser=None, **options):
    return check(Request(module="port.py:make", **options), make, loss, optimiser)


def assert_names(report, *expected):
    """Each expected text is in a difference of its own, and there is no other difference."""
    left = [difference.message for difference in report.differences]
    for text in expected:
        matching = [message for message in left if says(message, text)]
        assert matching, f"{text!r} is not in {left}"
        left.remove(matching[0])
    assert not left, left
    assert report.passed == (not expected), report.not_checked


def assert_leaves(report, *expected):
    """Each expected text is in something that was not checked."""
    for text in expected:
        assert any(says(left, text) for left in report.not_checked), (text, report.not_checked)


def assert_another_architecture(report, *facts):
    """One difference in the network, with these facts, and no role or setting."""
    [difference] = [d for d in report.differences if d.part != "training"]
    assert difference.stages == ("network",)
    for fact in ("another architecture", *facts):
        assert says(difference.message, fact)
    assert (report.passed, report.reproduced) == (False, False)
    assert report.tensors == report.settings == {}
    assert not any("stem" in text for text in report.checked)
