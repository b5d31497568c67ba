"""The commands that client and broker exchange, and the codecs that turn them into bytes."""
