"""Keeps a notebook and its live workers in step, over many exchanges in both directions.

A job numbers its inputs once. Here the numbering lasts: both sides keep a `table.Table`, in which
an object and its copy have one number. An exchange is a result in all but name. It holds new
values, which refer to the table's objects by number, and patches for those that changed. `linking`
then adds its new objects to both tables.
"""
