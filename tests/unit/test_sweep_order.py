from jupyter_gpu_lab.jobs.reports.sweeps import _in_order, columns_for


def test_numbers_sort_by_size_and_missing_values_come_last():
    values = dict(enumerate([10, None, "b", 9.5, float("nan"), "A", 2**62 + 1, 2**62]))
    assert _in_order(values, descending=False) == [3, 0, 7, 6, 5, 2, 1, 4]
    assert _in_order(values, descending=True) == [6, 7, 0, 3, 2, 5, 1, 4]


def test_a_wide_table_leaves_out_the_fields_that_all_tasks_share():
    defaults = {f"model.option{number}": number for number in range(20)}
    rows = [{"cfg.seed": 1, "n": 5, "model.C": c, "state": "completed"} for c in (1, 2)]
    wide = [row | defaults for row in rows] + [{"cfg.seed": 1, "state": "pending"}]
    assert columns_for(wide, {"cfg.seed"}) == ["cfg.seed", "n", "model.C"]
    assert len(columns_for(wide[:1], {"cfg.seed"})) == 23
    assert columns_for([rows[0], rows[0]], ()) == ["cfg.seed", "n", "model.C"]
