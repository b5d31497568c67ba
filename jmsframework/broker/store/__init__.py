"""Keeps persistent messages in SQLite."""
