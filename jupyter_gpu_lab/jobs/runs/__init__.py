"""Jobs as experiments: what each was given, what came of it, and how two differ.

Nothing here loads a pickle, and only `frame` needs pandas.
"""
