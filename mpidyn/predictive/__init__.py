"""Posterior predictive checks that apply to any model."""
