import pytest


@pytest.fixture
def blank_figures(monkeypatch):
    """Figures are built but not rendered, which is slow. `test_trained_studies` renders them."""
    monkeypatch.setattr("multiverse_jax.reporting.page.render", lambda _: {"png": b"", "pdf": b""})
