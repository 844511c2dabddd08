"""Figures that do not depend on the model."""
