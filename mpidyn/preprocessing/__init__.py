"""The steps of the `prepare` and `fetch` commands."""
