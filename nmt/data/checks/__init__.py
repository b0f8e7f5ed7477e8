"""Cheap checks of a corpus, learnt from the corpus itself. They work on token ids, at array speed."""
