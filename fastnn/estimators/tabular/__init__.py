"""Estimators that take a raw data frame, and need no tuning."""
