"""What runs inside someone else's interpreter: the wire, and the recording of states.

It needs Python 3.9, NumPy and nothing else, not even the rest of n3check. So its modules import
each other by relative names, and the folder runs by itself: `python n3check/probe HOST`.
"""
