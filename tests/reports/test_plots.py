from temporal_jax.reports.render import plots


def test_vector_metric_shares_one_panel():
    elements = [f"accuracy/{index}" for index in range(11)]
    panels = plots.group_metric_keys({"step", "loss", "rate/max", *elements})
    assert panels == {"loss": ["loss"], "accuracy": elements, "rate/max": ["rate/max"]}


def test_every_vector_element_is_drawn():
    def plot_last_element(value):
        log = [{"step": step, "a/0": 0, "a/1": 1, "a/2": value} for step in (1, 2)]
        return plots.plot_curves({"": [log]})

    assert plot_last_element(0.25) == plot_last_element(0.25) != plot_last_element(0.75)
