"""Rebuild the report of a run: `python -m mpidyn.report`."""

from mpidyn.cli.report import main

if __name__ == "__main__":
    main()
