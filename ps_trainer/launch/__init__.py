"""Launchers give each process a TF_CONFIG and the same `train` command."""
