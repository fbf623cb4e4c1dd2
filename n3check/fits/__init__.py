"""All that trains. Only workers import the modules that need Keras."""
