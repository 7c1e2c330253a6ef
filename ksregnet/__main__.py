"""`python -m ksregnet` is the `ksregnet` command."""

from ksregnet.cli import main

main()
