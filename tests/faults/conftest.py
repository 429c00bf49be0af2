import pytest

from graphclinic.faults import faults
from tests.programs.conftest import blamed, script, watch  # noqa: F401 (fixtures)

# TPU faults need the TPU compiler, and tests/tpu runs their examples.
WITH_EXAMPLES = [fault for fault in faults().values() if fault.broken and fault.family != "tpu"]


def pytest_generate_tests(metafunc):
    if "example" in metafunc.fixturenames:
        chosen = list(filter(getattr(metafunc.module, "is_wanted", None), WITH_EXAMPLES))
        metafunc.parametrize("example", chosen, ids=[fault.id for fault in chosen])


@pytest.fixture
def saved(tmp_path):
    def save(code):
        path = tmp_path / "example.py"
        path.write_text(code, encoding="utf-8")
        return path

    return save
