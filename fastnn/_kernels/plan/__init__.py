"""Every decision about how a pass runs. The kernels only obey what `planner.make_plan` returns."""
