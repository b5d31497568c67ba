"""`jms doctor`: finds out what a broker will do for an application, and leaves the broker as it was."""
