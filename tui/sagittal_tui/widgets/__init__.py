"""The widgets of the main screen, and the canvas on which they draw."""
