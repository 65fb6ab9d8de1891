"""Runs the command line as `python -m topclass_app`."""

from topclass_app.cli import main

if __name__ == "__main__":
    main(prog_name="topclass")
