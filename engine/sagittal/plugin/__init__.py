"""The base classes of plugins, the hooks that register them, and the registry that finds them."""
