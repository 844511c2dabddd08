"""The survey's selection: cuts, completeness, luminosity functions, dust and errors."""
