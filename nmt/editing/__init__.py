"""Changes to trained models. Each writes a new stock transformers folder, and leaves the old one as it is."""
