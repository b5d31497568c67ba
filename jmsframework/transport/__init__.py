"""Carries commands between a client and a broker, on the I/O thread."""
