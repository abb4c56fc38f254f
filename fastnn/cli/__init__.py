"""The `fastnn` command."""
