import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which keep their own licences and are not in this project."""
    folder = os.environ.get("SKCLINRL_DATA")
    if not folder:
        pytest.skip("SKCLINRL_DATA is not set")
    return Path(folder)
