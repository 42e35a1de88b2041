"""From flags and YAML to a checked configuration."""
