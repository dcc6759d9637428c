"""Constants, errors, options, progress and safe file access, which every other layer uses."""
