"""`@scheduled` jobs. A job is a listener on a queue of its own, and a `Ticker` puts each tick on that queue once."""
