"""Complete jobs: a fit, an analysis with auxiliary fits, a mock batch and an input check."""
