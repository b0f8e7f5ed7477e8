"""YANMTT's checkpoints and command lines."""
