"""Scores outputs as the papers do that the recipes compare with: published_scores.py METHOD OUTPUTS REFERENCES."""

import argparse
from collections.abc import Iterator
from statistics import fmean

from nmt.data.sources.text import read_aligned, read_rows
from nmt.tokenizer.languages import language_of


def multi30k(outputs: str, references: str) -> Iterator[str]:
    """Lower-cased, normalized and tokenized by Moses' rules. The references must be so already."""
    from sacrebleu import corpus_bleu
    from sacremoses import MosesPunctNormalizer, MosesTokenizer

    lines, gold = read_aligned(outputs, references)
    normalizer, tokenizer = MosesPunctNormalizer("de"), MosesTokenizer("de")
    tokenized = [tokenizer.tokenize(normalizer.normalize(line.lower()), return_str=True) for line in lines]
    yield f"Lower-cased and tokenized: {corpus_bleu(tokenized, [gold], tokenize='none', force=True)}"


def scitldr(outputs: str, references: str) -> Iterator[str]:
    """All three scores of an output come from the reference with which its ROUGE-1 is best."""
    from rouge_score.rouge_scorer import RougeScorer

    rows, names = list(read_rows(outputs, references)), ["rouge1", "rouge2", "rougeL"]
    for stemmed in (True, False):
        score = RougeScorer(names, use_stemmer=stemmed).score
        each = ([score(text, line) for text in ([gold] if isinstance(gold, str) else gold)] for line, gold in rows)
        best = [max(scores, key=lambda one: one["rouge1"].fmeasure) for scores in each]
        means = (f"{name} {100 * fmean(one[name].fmeasure for one in best):.2f}" for name in names)
        yield f"{'With' if stemmed else 'Without'} stemming: {', '.join(means)}"


def language(outputs: str, references: str) -> Iterator[str]:
    """The references' own share shows how often the identifier errs."""
    import py3langid

    py3langid.set_languages(["en", "de", "fr", "cs"])
    wanted = language_of(references)
    for name, lines in zip(("outputs", "references"), read_aligned(outputs, references), strict=True):
        yield f"{fmean(py3langid.classify(line)[0] == wanted for line in lines):.1%} of the {name} are in {wanted}"


if __name__ == "__main__":
    methods = {method.__name__: method for method in (multi30k, scitldr, language)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("method", choices=methods)
    parser.add_argument("files", nargs=2, metavar="FILE")
    arguments = parser.parse_args()
    print(*methods[arguments.method](*arguments.files), sep="\n")
