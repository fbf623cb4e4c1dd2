"""The checks, one to a file. They reach both sides through the interface of a fit alone."""
