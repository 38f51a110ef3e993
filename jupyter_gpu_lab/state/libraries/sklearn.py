"""scikit-learn. Its objects pickle as they are."""

from .base import Library, Settings, Values

_MOST_PARTS = 200


def _hyperparameters(estimator: Values) -> Values:
    """The parts of a pipeline or an ensemble go by their names, as in `get_params()`."""
    found = {key: value for key, value in estimator.items() if not key.endswith("_")}
    for key in ("steps", "transformers", "transformer_list", "estimators"):
        parts = found.get(key)
        if type(parts) is list and all(type(part) is tuple for part in parts):
            found |= {name: part for name, part, *_ in found.pop(key)[:_MOST_PARTS]}
    return found


LIBRARY = Library(
    "sklearn",
    shown_fields={"BaseEstimator": _hyperparameters},
    settings={
        "sklearn": Settings(
            "sklearn",
            lambda sklearn: sklearn.get_config(),
            lambda sklearn, values: sklearn.set_config(**values),
        )
    },
    left_alone=r"sklearn[\w.]*:set_config",
)
