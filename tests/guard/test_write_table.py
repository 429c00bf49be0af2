"""The table of ways to write, under Landlock and under the guard of the other systems."""

import os

import pytest

from graphclinic.guard import landlock
from tests.guard import write_table

NEEDS_LANDLOCK = pytest.mark.skipif(not landlock.version(), reason="this system has no Landlock")


@pytest.fixture(scope="module", params=[pytest.param("landlock", marks=NEEDS_LANDLOCK), "python"])
def table(request, tmp_path_factory):
    environment = os.environ | {landlock.GUARD_VARIABLE: request.param}
    return request.param, write_table.run_table(tmp_path_factory.mktemp("table"), environment)


@pytest.mark.parametrize("setting", write_table.SETTINGS)
@pytest.mark.parametrize("name", write_table.ALL)
def test_a_write_is_redirected_or_refused(table, setting, name):
    guard, results = table
    write_table.check(setting, name, results[f"{setting} {name}"], guard == "landlock")
