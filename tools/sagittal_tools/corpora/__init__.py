"""Corpus preparation: drafting `corpus.toml`, summarising, labelling and downloading."""
