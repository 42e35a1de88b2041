"""Training runs: their environments, folders, checkpoints and model files."""
