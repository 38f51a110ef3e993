"""Backends that start a job's script, behind one interface: `base.Scheduler`."""
