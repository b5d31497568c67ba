"""The outbox, its relay and the inbox, apart from any database library. `sql` and `django` each supply a store."""
