"""An admin's commands: write a hub's config, and check it."""
