"""The transformer, its loss, its factory and its folder."""
