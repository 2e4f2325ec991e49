"""The one path from videos, segments and frames to embeddings."""
