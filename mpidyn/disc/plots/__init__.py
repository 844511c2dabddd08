"""The disc model's figures."""
