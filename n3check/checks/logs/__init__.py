"""Compare and inspect the logs of any program."""
