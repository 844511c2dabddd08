"""Sky masks and completeness maps."""
