"""Logging, phase timing, signals, time limits and file locks."""
