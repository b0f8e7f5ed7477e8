"""What watches a run: the display, the trackers, the model card, and users' own callbacks."""
