"""The pages and routes that the spawner adds to the hub."""
