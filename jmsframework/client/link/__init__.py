"""The connection to a broker, and the links that it lives on. All of it is for the I/O thread."""
