"""Reads the body of an ObjectMessage as plain data. No class is loaded and nothing runs."""

from jmsframework.wire.java_objects.plain_data import decode_java_object

__all__ = ["decode_java_object"]
