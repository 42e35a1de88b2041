"""The manual's tables and plots, from the published result files. Each module but ``common`` serves a suite."""
