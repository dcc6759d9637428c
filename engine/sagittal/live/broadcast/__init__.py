"""The server's own source, its subscribers, and the sinks."""
