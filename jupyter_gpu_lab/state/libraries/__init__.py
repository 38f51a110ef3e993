"""One file for each library that needs more than pickle."""
