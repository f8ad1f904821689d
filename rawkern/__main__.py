"""`python -m rawkern`, the same as the `rawkern` command."""

from rawkern._compare.cli import app

if __name__ == "__main__":
    app(prog_name="rawkern")
