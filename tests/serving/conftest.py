import pytest

import nmt
from tests.serving.harness import FOLDER, recast, serving


@pytest.fixture(scope="package")
def model():
    return nmt.load(FOLDER, device="cpu")


@pytest.fixture(scope="package")
def models(model):
    return {
        "en-de": model,
        "de-en": recast(model, ("de", "en", "translate")),
        "short": recast(model, ("en", "en", "summarize")),
        "again": recast(model, ("en", "en", "paraphrase")),
    }


@pytest.fixture(scope="package")
def client(models):
    with serving(models) as client:
        yield client
