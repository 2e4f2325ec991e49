"""Results as terminal text and as HTML pages. `text` does not import Matplotlib."""
