"""The real n3fit as subject and as reference.

Its workers run in n3fit's own Python, so nothing here may need more than NumPy and Keras.
"""
