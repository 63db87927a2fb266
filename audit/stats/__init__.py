"""Estimators, looks and resampling, on plain numbers. Nothing here knows of a record."""
