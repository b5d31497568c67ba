"""How messages come from the broker, wait for a taker, and end in an ack, a retry or a dead letter."""
