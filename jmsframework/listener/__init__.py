"""`@jms_listener`: declaring handlers, binding their parameters, and running them."""
