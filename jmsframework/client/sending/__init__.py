"""How messages reach the broker: confirmed, unconfirmed, or in a transaction."""
