"""LightGBM. A dataset that has been built travels in LightGBM's binary format."""

from typing import Any

from ..context import Context, Reduced, Reducer
from ..reducers import saved
from .base import Library, lazy

lightgbm = lazy("lightgbm")


def reducer_for(kind: type) -> Reducer | None:
    return _reduce_dataset if issubclass(kind, lightgbm.Dataset) else None


def _reduce_dataset(context: Context, dataset: Any) -> Reduced:
    if vars(dataset).get("_handle", vars(dataset).get("handle")) is None:  # renamed in 4.0
        return NotImplemented
    return saved.reduce_by(context, dataset, saved.Format("save_binary", ""), load_dataset)


def load_dataset(kind: type, path: str, attributes: dict[str, Any]) -> Any:
    """The file is read only once the dataset is built, and with the parameters that wrote it."""
    dataset = lightgbm.Dataset(path, params=attributes["params"]).construct()
    for name in ("init_score", "position"):  # the file lacks these
        if attributes.get(name) is not None:
            dataset.set_field(name, attributes[name])
    return dataset


LIBRARY = Library("lightgbm", reducer_for=reducer_for)
