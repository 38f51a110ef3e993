"""Whether a curve is meant to fall or to rise. In doubt it has no best value."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Literal

from ...patterns import lazy_pattern
from .curve import Curve

Goal = Literal["min", "max"]

_WORD = lazy_pattern(r"[A-Z]+\d*(?![a-z])|[A-Z]?[a-z]+\d*")
_FALLS = lazy_pattern(
    r"\w*loss(es)?\d*|err(or)?s?\d*|cost|penalty|regret|r?msl?e|s?mape|mae|nll|kld?|bce|xent"
    r"|ppl|perplexity|bp[bcd]|wer|cer|fid|lpips|ece|brier|divergence|latency|fpr|fnr"
)
_RISES = lazy_pattern(
    r"(acc|accuracy|map|ap|ndcg|hits?|rouge|bleu)\d*|(top|f|pass)\d+|r2|(roc|pr)?auc|auroc|auprc"
    r"|precision|recall|sensitivity|specificity|rew|rewards?|returns?|success|wins?|m?iou|dice"
    r"|jaccard|psnr|ssim|mrr|mcc|kappa|corr(elation)?|pearsonr?|spearmanr?|match|correct|meteor"
    r"|likelihood|fitness|throughput|fps|scores?"
)
# These make it something about a metric, as in `reward_std`, or turn it round.
_DOUBTFUL = lazy_pattern(
    r"std|stdev|var|variance|scale|weight|coef|norm|time|steps|gap|drop|diff|delta|anomaly"
    r"|neg|negative|minus|inv|inverse"
)


def goal_of(name: str, search: Mapping[str, Any] | None = None) -> Goal | None:
    """That of the job's search, or else what the name's words say."""
    if search and search["metric"] == name:
        return "max" if search["maximize"] else "min"
    return _goal_in(name)


@lru_cache(4096)
def _goal_in(name: str) -> Goal | None:
    words = [word.lower() for word in _WORD.findall(name.replace("IoU", "iou"))]
    if any(map(_DOUBTFUL.fullmatch, words)):
        return None
    if any(map(_FALLS.fullmatch, words)):  # first, for `dice_loss` and `brier_score`
        return "min"
    return "max" if any(map(_RISES.fullmatch, words)) else None


def summary_of(name: str, curve: Curve, search: Mapping[str, Any] | None) -> dict[str, float]:
    """Its `last` value and its `best`, or with no known goal its `min` and `max`."""
    extremes = {"min": curve.lowest, "max": curve.highest}
    goal = goal_of(name, search)
    return {"last": curve.last} | ({"best": extremes[goal]} if goal else extremes)
