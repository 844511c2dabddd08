"""Draw and fit mock catalogues: `python -m mpidyn.mock`."""

from mpidyn.cli.mock import main

if __name__ == "__main__":
    main()
