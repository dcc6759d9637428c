"""Messages, their encoding, addresses and authentication."""
