"""For the tests of `crosscheck --module` that run inside a framework's process."""

from audit.crosscheck.port.examination import check
from audit.crosscheck.port.request import Request


def examined(make, loss=None, optimiser=None, **options):
    return check(Request(module="port.py:make", **options), make, loss, optimiser)


def assert_names(report, *expected):
    """Each expected text is in a difference of its own, and there is no other difference."""
    left = [difference.message for difference in report.differences]
    for text in expected:
        matching = [message for message in left if text in message]
        assert matching, f"{text!r} is not in {left}"
        left.remove(matching[0])
    assert not left, left
    assert report.passed == (not expected), report.not_checked
