"""A graphical session in a job: TigerVNC, a window manager, and a way in for the owner."""
