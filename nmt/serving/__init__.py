"""`nmt serve`: LibreTranslate's API and a page, over models that decode concurrent requests in batches."""
