"""Conversion, the two templates and their transactions."""
