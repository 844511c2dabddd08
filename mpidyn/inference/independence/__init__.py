"""Independence Metropolis and its warm-up, which `collapsed` and `gibbs` share."""
