"""The paper's own sections of a report."""
