"""The experiments by name. Each takes a `Setup` and returns its panels."""

from tools.experiments import comparisons, diversity, optimization, pruning

EXPERIMENTS = {
    "pruning": pruning.against_bits,
    "pruning-inputs": pruning.by_pool_and_queries,
    "locality": diversity.locality,
    "long-codes": comparisons.long_codes,
    "solvers": optimization.solvers,
    "gap": optimization.gap,
    "groups": diversity.groups,
    "comparison": comparisons.short_codes,
}
