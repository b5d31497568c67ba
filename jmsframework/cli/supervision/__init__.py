"""`jms run --workers` and `--reload`: a supervisor process that keeps worker processes running.

A worker is the supervisor's own command line, run again. So whatever led up to the command, such as a `manage.py` that
sets Django up, happens in each worker too. The supervisor never imports the application: the first worker tells it
the settings that it needs.
"""
