"""Each star's likelihood integral over its true parallax, proper motion and v_los."""
