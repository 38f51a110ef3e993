"""Makes a job choose again what earlier cells chose by looking at the kernel's hardware.

`device = "cuda" if gpu_is_available() else "cpu"` leaves only the word "cpu" behind, and
`model.to(device)` leaves no trace at all. So the notebook's history is read, never run again:

1. `tracing` follows the cells, and keeps a formula for each value that came from the hardware, and
   for the device that each object was put on.
2. `planning` finds those values among the real objects, and checks that each formula still gives
   what is there.
3. `applying` evaluates the formulas in the job, and puts the notebook's values back before the
   results are stored.
"""
