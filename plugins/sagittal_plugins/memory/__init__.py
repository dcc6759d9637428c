"""Episodic memories and the codebook (Demange and Ouni, 2013)."""
