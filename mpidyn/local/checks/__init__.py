"""Posterior predictive checks of the local model. They import no plotting library."""
