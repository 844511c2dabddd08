"""Coordinate frames, distance moduli, photometric bands and sky pixels."""
