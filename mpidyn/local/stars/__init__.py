"""The stars as blocks of single-precision arrays, and their horizontal velocities."""
