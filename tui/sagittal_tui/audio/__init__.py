"""Audio files with their label tiers, playback and recording."""
