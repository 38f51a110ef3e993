"""Another machine, reached through OpenSSH: the link, and our code at its far end."""
