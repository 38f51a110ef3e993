"""Brings back whole what a job's ranks held in parts.

No rank waits for another, and nothing is sent between them: the cell may have ended its process
group, or another rank may be dead. Each stores a result of its own, and beside it the parts that
it holds (`gathering`). A reader pairs the ranks' parts (`reading`), and they are put together as
the result loads (`joining`).
"""
