"""Radial profiles of the fitted DF."""
