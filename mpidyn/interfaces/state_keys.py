"""The keys of a `SamplerState`'s arrays. Checkpoints store the strings: never change one."""

# SamplerState.chains
CHAIN_INDEX = "index"
POINTS = "points"  # (chain, [walker,] free), in the sampler's own coordinates
LOG_POSTERIOR = "lp"  # ensemble: (chain, walker)
LOG_LIKELIHOOD = "terms"  # collapsed: (chain, sample)
STEP_STATES = "step_states"  # nuts: (chain, ...), the step size and its adaptation

# SamplerState.stars, for gibbs
LATENTS = "latent"

# SamplerState.tuning, for every sampler
QUADRATURE_CHECK_COUNT = "checks"
QUADRATURE_SHIFT = "quadrature_shift"  # sigmas; NaN until the first check

# SamplerState.tuning, for ensemble
MAXIMA = "peaks"  # (start, free)
BURN_IN_HISTORY = "history"  # (step, [mean, standard deviation], free)

# SamplerState.tuning, for nuts; also MAXIMA, MIXTURE and RETUNING_COUNT
JUMP_GROUPS = "jump_groups"  # those that have a MIXTURE
LOG_MASSES = "log_masses"  # (start,): of the modes at MAXIMA
METRIC = ("metric_scale", "metric_directions", "metric_stretch")  # the fields of `Metric`
MAX_ACCEPTANCE = "max_acceptance"  # the limit that rounding errors in ln L set
WINDOW = "window"  # (chain, draw, [point, gradient, log density]): the current adaptation window
WINDOW_LENGTH = "window_length"  # draws per chain

# SamplerState.tuning, for auto
STALLED_STEP_COUNT = "stalled_steps"  # of tempering, in total; absent until the first

# SamplerState.tuning, for collapsed and gibbs
INVERSE_TEMPERATURE = "power"
BATCH_SIZE = "size"
STALL_COUNT = "stalls"  # consecutive steps that left the inverse temperature unchanged
ROUND_COUNT = "rounds"
RETUNING_COUNT = "retunings"
PARTICLES = "cloud"  # (draw, free): what the proposal was fitted to
PARTICLE_WEIGHTS = "weights"  # (draw, group)
POSTERIOR_MEAN = "centre"
USES_CUBE_ROOTS = "cube_roots"  # absent from the checkpoints of version 0.2.0
SLOPES = "slopes"
MEAN_RESIDUAL = "typical"
FILTERED_GROUPS = "sieved"
# Templates that take the group, in the order of the fields of `Mixture` and of `SurrogateFilter`.
MIXTURE = ("Mixture_{}_weights", "Mixture_{}_means", "Mixture_{}_factors")
FILTER = ("Sieve_{}_centre", "Sieve_{}_whitening", "Sieve_{}_coefficients", "Sieve_{}_reach")
