"""Sends messages through crashes and broken links, and accounts for each: `python -m tests.soak`."""
