"""Fit a model to a star catalogue: `python -m mpidyn.run`."""

from mpidyn.cli.run import main

if __name__ == "__main__":
    main()
