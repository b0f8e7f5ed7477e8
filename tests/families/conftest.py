import functools

import pytest

from tests.family_folders import save_stock_folder
from tests.helpers import sample_pair


@pytest.fixture(scope="package")
def stock_folder(tmp_path_factory):
    """A function from a kind to its folder, which is made once. Tests must not change it."""
    return functools.cache(lambda kind: save_stock_folder(tmp_path_factory.mktemp(kind), kind))


@pytest.fixture(scope="package")
def corpus(tmp_path_factory):
    """A few English-German pairs to train on, and others to validate on."""
    folder = tmp_path_factory.mktemp("corpus")
    return {"train": sample_pair(folder, 24), "dev": sample_pair(folder, 3, "dev")}
