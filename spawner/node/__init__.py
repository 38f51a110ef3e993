"""What a server's job runs on its node, outside any container."""
