import pytest


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """A project whose real database and Redis socket are files that no test may create or need."""
    root = tmp_path / "root"
    root.mkdir()
    (root / "pyproject.toml").write_text("[tool.artisan]\n")
    real = f"QUEUE_DATABASE_URL=sqlite:///real/queue.db\nCACHE_STORE=redis\nREDIS_URL=unix://{root}/real/redis.sock\n"
    (root / ".env").write_text(f"DATABASE_URL=sqlite:///real/data.db\n{real}")
    monkeypatch.setenv("ARTISAN_PROJECT", str(root))
    yield root
    assert not (root / "real").exists()
