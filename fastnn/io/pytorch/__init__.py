"""Networks to and from PyTorch, which is imported only when it is needed."""
