"""Downloads from TAP archives."""
