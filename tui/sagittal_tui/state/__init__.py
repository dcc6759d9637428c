"""What the dashboard shows: frame stores, the view state, the player and the preferences."""
