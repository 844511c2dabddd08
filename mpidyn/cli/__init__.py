"""Argument parsing and the commands' entry functions."""
