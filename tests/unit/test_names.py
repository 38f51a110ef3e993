import pytest
from IPython.core.inputtransformer2 import TransformerManager

from jupyter_gpu_lab.state.analysis.needs import analyse


@pytest.mark.parametrize(
    ("cell", "required", "optional"),
    [
        ("a = 1; b = a + c", "c", ""),
        ("a += 1", "a", ""),
        ("if c:\n a = 1\nelse:\n a = 2\na", "c", ""),
        ("if c:\n a = 1\na", "c", "a"),
        ("for i in c:\n i", "c", ""),
        ("with c as f:\n f", "c", ""),
        ("try:\n a = c\nexcept d as e:\n e\na", "c d", "a"),
        ("def f(x):\n return x + g + later\nlater = 1", "g", "later"),
        ("[x for x in c if d]", "c d", ""),
        ("c.other('big')", "c", ""),
        ("c('y ~ x')", "c", "x y"),
        ("c.query('v > @low')", "c", "low v"),
        ("!ls big $a {b}", "get_ipython", "a b"),
        ("%time a = c\na", "c get_ipython", ""),
        ("%timeit -n 3 c()", "c get_ipython", "c n"),
        ("del a", "", ""),
    ],
)
def test_needs(cell, required, optional):
    needs = analyse(cell, TransformerManager().transform_cell)
    assert (sorted(needs.required), sorted(needs.optional)) == (required.split(), optional.split())
    assert not needs.everything


def test_walking_a_models_modules_does_not_send_the_whole_notebook():
    cell = "for m in model.modules(): print(m.__class__.__name__, file=sys.stderr)"
    assert not analyse(cell, str).everything
