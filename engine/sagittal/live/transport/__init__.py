"""Sockets: listeners, and connections that carry messages."""
