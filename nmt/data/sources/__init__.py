"""Reads the text that users bring, from files or from memory."""
