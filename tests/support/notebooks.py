"""Notebooks to submit, and the copies that their jobs leave."""

import nbformat

LOAD = "%load_ext jupyter_gpu_lab"


def tagged(source, *tags):
    return nbformat.v4.new_code_cell(source, metadata={"tags": list(tags or ["parameters"])})


def notebook_text(*cells, **metadata):
    cells = [nbformat.v4.new_code_cell(each) if isinstance(each, str) else each for each in cells]
    return nbformat.writes(nbformat.v4.new_notebook(cells=cells, metadata=metadata))


def executed(workspace, job, task=0):
    """None until there is one."""
    for path in workspace.home.glob(f"jobs/{job}/tasks/{task}/files/*.ipynb"):
        copy = nbformat.read(path, 4)
        nbformat.validate(copy)
        return copy
    return None


def printed(workspace, job, task=0):
    """What each code cell of the copy has printed, raised or shown as text."""
    copy = executed(workspace, job, task)
    return [
        "".join(
            each.get("text") or each.get("ename") or each.data.get("text/plain", "")
            for each in cell.outputs
        )
        for cell in (copy.cells if copy else [])
        if cell.cell_type == "code"
    ]
