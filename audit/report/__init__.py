"""Turns findings into pages: a document model, its sections, figures and templates."""
