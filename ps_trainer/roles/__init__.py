"""The chief, the workers and the parameter servers."""
