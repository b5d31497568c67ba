"""The embedded broker. All of it runs on the I/O thread, except for SQLite, which has a thread of its own."""
