from jupyter_gpu_lab.jobs.reports.sweeps import _in_order


def test_numbers_sort_by_size_and_missing_values_come_last():
    values = dict(enumerate([10, None, "b", 9.5, float("nan"), "A", 2**62 + 1, 2**62]))
    assert _in_order(values, descending=False) == [3, 0, 7, 6, 5, 2, 1, 4]
    assert _in_order(values, descending=True) == [6, 7, 0, 3, 2, 5, 1, 4]
