"""What can be checked: n3check's own stacked fit, the real n3fit, and a user's Keras models."""
