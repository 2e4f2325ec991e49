from temporal_jax.training.early_stopping import EarlyStopping


def test_any_improved_metric_resets_count():
    early_stopping, counts = EarlyStopping(), []
    for loss, top1 in [(9, 50), (9, 50), (8, 40), (8.5, 45), (7.99, 50), (9, 60)]:
        early_stopping.record_metrics({"validation_loss": loss, "validation_top1": top1})
        counts.append(early_stopping.validations_without_improvement)
    assert counts == [0, 1, 0, 1, 2, 0]


def test_unmonitored_metrics_never_stop():
    early_stopping = EarlyStopping()
    early_stopping.record_metrics({"loss": 1})
    assert not early_stopping.should_stop(1)
