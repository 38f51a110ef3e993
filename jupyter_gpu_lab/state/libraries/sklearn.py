"""scikit-learn. Its objects pickle as they are."""

from .base import Library, Settings

LIBRARY = Library(
    "sklearn",
    settings={
        "sklearn": Settings(
            "sklearn",
            lambda sklearn: sklearn.get_config(),
            lambda sklearn, values: sklearn.set_config(**values),
        )
    },
    left_alone=r"sklearn[\w.]*:set_config",
)
