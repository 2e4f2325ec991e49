"""Generic tables, plots, images and HTML. They depend on no result type."""
