"""The NNPDF fit: its data, its stacked model and its one-replica model."""
