"""The prepared store: videos at training rate and size, in a form that decodes quickly."""
