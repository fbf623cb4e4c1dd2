"""Run a training command of any framework again, or kill and restart it, and compare."""
