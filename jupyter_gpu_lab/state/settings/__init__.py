"""The global settings and random generators that change what a cell means."""
