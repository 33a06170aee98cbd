"""What is learned: features, models, losses, evaluation and export."""
