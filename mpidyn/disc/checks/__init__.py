"""Posterior predictive checks of the disc model. They import no plotting library."""
