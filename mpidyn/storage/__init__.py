"""The files of an output directory, and their schemas."""
