"""Carries a notebook's objects to a job, and the job's changes back.

A cell's state takes five steps, each with a file:

    kernel   capture   pickle what the cell needs, as one graph
    node     load      unpickle it
    node     collect   after the cell, write the new values, and patches for the changed inputs
    kernel   pull      check for conflicts, and bind the names
    kernel   apply     run the patches on the notebook's own objects, all or nothing
"""
