"""Sensors, the palate, tract variables and the drawn head."""
