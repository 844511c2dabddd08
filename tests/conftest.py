import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def shared_data():
    """The directory of real catalogues and reference results, which is outside the project."""
    directory = os.environ.get("MPIDYN_TEST_DATA")
    if not directory:
        pytest.skip("set MPIDYN_TEST_DATA to the directory of reference data")
    return Path(directory).resolve()
