"""Reduces a catalogue and its selection function to arrays, on the root rank."""
