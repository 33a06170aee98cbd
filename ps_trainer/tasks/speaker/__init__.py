"""Speaker verification with the GE2E loss."""
