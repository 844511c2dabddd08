"""Mock catalogues, drawn from the model by rejection sampling."""
