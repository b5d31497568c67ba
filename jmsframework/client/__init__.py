"""The client engine, one for every transport, and the plain JMS API on top of it."""
