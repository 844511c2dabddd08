"""Statistics of finished fits: prior sensitivity, tension, systematics and recovery. No I/O."""
