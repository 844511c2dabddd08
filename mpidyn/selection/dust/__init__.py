"""Extinction models."""
