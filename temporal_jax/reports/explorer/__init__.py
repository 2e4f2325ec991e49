"""The static page of `explore`. `page/` has its template, style and scripts."""
