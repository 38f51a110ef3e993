"""Builds an image from a Dockerfile, with Apptainer and with no daemon or root.

`syntax` and `words` read the file, and `stages` gives it Docker's meaning. That is followed twice:
by `survey` at the submit, to refuse early and find the files to keep, and by `sandbox` in the job.
"""
