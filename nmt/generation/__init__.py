"""From input lines to output lines: the cache, the search, and batching of requests."""
