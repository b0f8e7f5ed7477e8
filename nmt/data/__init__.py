"""From text files to the examples of each update: reading, the token store, sampling, noise."""
