"""The effective area of the selection, and the expected star count N̄."""
