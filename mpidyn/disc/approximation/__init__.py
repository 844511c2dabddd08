"""A closed-form approximation of the DF, and the proposal distributions built on it."""
