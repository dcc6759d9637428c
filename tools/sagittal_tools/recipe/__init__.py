"""How the built-in models are made: open speech, aligned phones, a teacher, and networks that learn from it."""
