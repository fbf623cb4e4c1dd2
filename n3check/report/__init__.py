"""Show results and progress, to people and to programs."""
