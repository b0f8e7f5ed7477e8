"""From settings to a plan in which nothing is left open."""
