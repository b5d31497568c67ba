from tests.testing.conftest import project  # noqa: F401
