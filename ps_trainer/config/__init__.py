"""Typed settings: defaults, then YAML, then flags."""
