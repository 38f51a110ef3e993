"""The kernel's side of `%%submit --live`. `cells.run_cell` is the way of every live cell."""
