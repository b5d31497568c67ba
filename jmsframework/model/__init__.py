"""Messages, destinations, ack modes and errors: the words that every other package uses."""
