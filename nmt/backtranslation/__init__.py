"""`nmt backtranslate`: a reverse model, its translations of monolingual text, and a model trained with those."""
