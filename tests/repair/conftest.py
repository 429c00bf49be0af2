import sys

import pytest


@pytest.fixture
def forget_loaded_programs(tmp_path):
    """Other tests would otherwise copy these modules to the worker as the user's own."""
    yield
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def only_rewrite(monkeypatch):
    """Gives a fault this one rewrite, in place of its own."""

    def use(fault, rewrite):
        module = f"graphclinic.faults.catalogue.{fault.replace('-', '_')}.rewrite"
        monkeypatch.setattr(f"{module}.REWRITES", [rewrite])

    return use
