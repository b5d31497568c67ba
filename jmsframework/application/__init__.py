"""`JmsApplication`: finds listeners and hooks, and starts and stops them in order."""
