"""A subject whose loop returns to the host after each epoch, whoever wrote that loop."""
