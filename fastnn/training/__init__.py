"""The one training loop's policy: budgets, callbacks, early stopping, progress and the result."""
