"""Object storage: gs:// and s3://."""
