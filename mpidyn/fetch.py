"""Download a sample from the Gaia archives: `python -m mpidyn.fetch`."""

from mpidyn.cli.fetch import main

if __name__ == "__main__":
    raise SystemExit(main())
