"""Make the files that a fit reads: `python -m mpidyn.prepare`."""

from mpidyn.cli.prepare import main

if __name__ == "__main__":
    main()
