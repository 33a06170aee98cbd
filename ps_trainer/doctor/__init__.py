"""`ps-trainer doctor`: each task checks its own host, and the chief tries the cluster as a whole."""
