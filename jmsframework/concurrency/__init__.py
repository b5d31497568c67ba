"""Futures, the I/O thread and the application's event loop: how work passes between threads."""
