"""Clients of the protocol, for asyncio and for blocking code."""
