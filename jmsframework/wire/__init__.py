"""The commands that client and broker exchange, and the codecs that turn them into bytes.

Nothing here does I/O. A `Codec` object belongs to the I/O thread. The package's functions may run on any thread.
"""
