"""Each star's integral over distance, by Gauss quadrature or by Metropolis updates."""
