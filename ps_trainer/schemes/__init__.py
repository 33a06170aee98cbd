"""How workers combine their work."""
