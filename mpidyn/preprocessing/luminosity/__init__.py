"""Luminosity functions from isochrones or nearby stars."""
