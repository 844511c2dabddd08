"""Compact dust maps from published ones."""
