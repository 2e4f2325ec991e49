"""The tables, figures and claims of the mixed-representation paper."""
