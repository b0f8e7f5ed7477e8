"""What a run keeps on disk: its folder, its checkpoints and their formats."""
