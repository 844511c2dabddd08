"""Samplers, the sampling loop, diagnostics and quadrature refinement. No physics."""
