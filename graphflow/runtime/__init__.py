"""Host storage and the executors. It reads a `Schedule`, and knows nothing of the model but plain arrays of costs."""
