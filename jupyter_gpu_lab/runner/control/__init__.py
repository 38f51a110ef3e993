"""How a running job is interrupted, peeked at, and made to keep its work."""
