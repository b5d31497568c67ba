"""A login service that answers at once, while an SMS, points and an audit entry follow behind it.

Read `logins.py` for what sends, `listeners.py` for what receives, and `container.py` for how they are put together.
"""
