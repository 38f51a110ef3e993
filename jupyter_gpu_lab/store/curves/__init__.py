"""A task's curves: `log` and `events` are their two kinds of file, and `reading` joins them."""
