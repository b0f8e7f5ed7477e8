"""Pretraining and fine-tuning: one plan, one loop."""
