import time

import pytest

from examples.opencode_database import DatabaseBuilder


@pytest.fixture
def database_path(sandbox):
    return sandbox.home / "data/opencode/opencode.db"


@pytest.fixture(params=[1, 2], ids=["version-1", "version-2"])
def database(request, database_path):
    with DatabaseBuilder(database_path, time.time() - 600, request.param) as builder:
        yield builder


@pytest.fixture
def session(database):
    session = database.create_session()
    session.add_prompt("Fix the checkout")
    return session
