"""`python -m n3check`."""

from n3check.cli import main

main()
