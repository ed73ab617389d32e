"""What a trace is good for: derivative programs, Jacobians, paths, checks, swell and cost."""
