"""Each star's posterior true values, residuals and outlier probability, for stars.fits."""
