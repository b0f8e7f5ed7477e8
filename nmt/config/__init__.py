"""Settings: their schema, how they are loaded, and the table of tasks."""
