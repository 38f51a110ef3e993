"""The numbers and short texts among a job's variables, which tables show with no pickle loaded."""

Scalar = bool | int | float | str | None
Scalars = dict[str, Scalar]  # by dotted name, such as `config.rate`
