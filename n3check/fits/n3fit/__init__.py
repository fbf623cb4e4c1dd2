"""The real n3fit as subject and as reference.

Its workers run in n3fit's own Python, which may have Keras 2 and NumPy 1. So nothing here may need
`keras.ops`, or more of n3check than imports with NumPy alone.
"""
