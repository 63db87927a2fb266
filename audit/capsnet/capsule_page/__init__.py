"""The report's second page, "Inside the capsules", drawn from stored inspections."""

from audit.capsnet.capsule_page.page import render_capsule_page

__all__ = ["render_capsule_page"]
