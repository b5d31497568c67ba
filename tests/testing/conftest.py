import pytest


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """An empty working directory, away from the sample's application.yaml."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
