"""One run, from its options to its report. `run.py` shows the whole way."""
