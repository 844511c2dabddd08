"""The likelihood's denominators: P_S, or each star's integral over position."""
