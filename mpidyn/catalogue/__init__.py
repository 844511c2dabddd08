"""Star catalogues: table readers, column resolution and measurements."""
