"""Slow transfers and streams of edges run in a helper process, so that they never hold a tick."""
