"""Find, read and validate runcards."""
