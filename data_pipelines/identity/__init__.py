"""Identifies videos by content, not name or encoding. See `docs/reference/copies.md`."""
