"""Job templates: typed fields, default options and a script, over the ordinary job path."""
