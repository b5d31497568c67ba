"""What the command line and the console share. It is all done as a client, so it works on any broker."""
