import pytest

from aptl_mcp_common.features.intel.knowledge.importer import import_files
from support.catalogues import REAL, real


@pytest.fixture(scope="session")
def real_store(tmp_path_factory):
    """Every real catalogue. Tests that use it share a worker, and do not write to it."""
    store = tmp_path_factory.mktemp("real") / "store.db"
    import_files(store, map(real, REAL))
    return store


@pytest.fixture(autouse=True)
def private_store(tmp_path, monkeypatch):
    monkeypatch.setenv("KNOWLEDGE_STORE", str(tmp_path / "default.db"))
