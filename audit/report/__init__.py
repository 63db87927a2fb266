"""Turns findings into pages, tables and figures. The prose is in templates/."""
