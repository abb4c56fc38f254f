"""What every layer shares: array types, and checks of data and options."""
