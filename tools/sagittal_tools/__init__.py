"""The command line and the offline work that it drives."""
