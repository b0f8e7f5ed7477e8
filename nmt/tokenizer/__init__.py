"""Subwords, language tags and the token layout."""
