"""The server: its life cycle, connections, admission control and worker processes."""
