"""Each family's templates and tokenizer, under a steered search."""

import pytest

import nmt
from tests.family_folders import KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_a_prefix_and_a_term_are_written_and_an_ensemble_of_twins_changes_nothing(stock_folder, kind):
    folder, lines = stock_folder(kind), ["The cook sees a dog."]
    options = {"target_prefix": "Der Koch", "terms": {"dog": "Hund"}, "max_length": 22, "beam": 2, "prefix": ""}
    [output] = nmt.load(folder, device="cpu").generate(lines, "en", "de", **options)
    assert output.startswith("Der Koch")
    assert " Hund" in output
    assert nmt.load(folder, ensemble=[folder], device="cpu").generate(lines, "en", "de", **options) == [output]
