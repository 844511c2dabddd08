"""Detection of cuts that a catalogue has and its `[selection]` omits."""
