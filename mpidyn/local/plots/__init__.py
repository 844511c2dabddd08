"""The local model's figures."""
