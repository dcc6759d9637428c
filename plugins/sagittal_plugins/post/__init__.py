"""Stages that follow the method."""
