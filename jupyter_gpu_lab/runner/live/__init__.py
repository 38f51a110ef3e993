"""The node's side of `%%submit --live`: workers that run one cell after another."""
