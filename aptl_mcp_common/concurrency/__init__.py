"""The means by which many callers share one event loop: budgets, workers, waits and signals."""
