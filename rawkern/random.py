"""Random arrays from Philox 4x32-10, with the generator's state on the device.

The functions draw from a default generator: that of their array arguments' GPU, or else of the current one.
"""

import typing as _typing

from rawkern._api import missing as _missing
from rawkern._api.numpy.random import legacy as _legacy
from rawkern._api.numpy.random.generator import Generator, default_rng
from rawkern._api.numpy.random.legacy import RandomState

__all__ = [
    "Generator", "RandomState", "beta", "binomial", "bytes", "chisquare", "choice", "default_rng",
    "dirichlet", "exponential", "f", "gamma", "geometric", "get_state", "gumbel", "hypergeometric", "laplace",
    "logistic", "lognormal", "logseries", "multinomial", "multivariate_normal", "negative_binomial",
    "noncentral_chisquare", "noncentral_f", "normal", "pareto", "permutation", "poisson", "power", "rand",
    "randint", "randn", "random", "random_integers", "random_sample", "ranf", "rayleigh", "sample", "seed",
    "set_state", "shuffle", "standard_cauchy", "standard_exponential", "standard_gamma", "standard_normal",
    "standard_t", "triangular", "uniform", "vonmises", "wald", "weibull", "zipf",
]  # fmt: skip

_defaults = _legacy.Defaults()

beta = _defaults.beta
binomial = _defaults.binomial
bytes = _defaults.bytes
chisquare = _defaults.chisquare
choice = _defaults.choice
dirichlet = _defaults.dirichlet
exponential = _defaults.exponential
f = _defaults.f
gamma = _defaults.gamma
geometric = _defaults.geometric
get_state = _defaults.get_state
gumbel = _defaults.gumbel
hypergeometric = _defaults.hypergeometric
laplace = _defaults.laplace
logistic = _defaults.logistic
lognormal = _defaults.lognormal
logseries = _defaults.logseries
multinomial = _defaults.multinomial
multivariate_normal = _defaults.multivariate_normal
negative_binomial = _defaults.negative_binomial
noncentral_chisquare = _defaults.noncentral_chisquare
noncentral_f = _defaults.noncentral_f
normal = _defaults.normal
pareto = _defaults.pareto
permutation = _defaults.permutation
poisson = _defaults.poisson
power = _defaults.power
rand = _defaults.rand
randint = _defaults.randint
randn = _defaults.randn
random = _defaults.random
random_integers = _defaults.random_integers
random_sample = ranf = sample = _defaults.random_sample
rayleigh = _defaults.rayleigh
seed = _defaults.seed
set_state = _defaults.set_state
shuffle = _defaults.shuffle
standard_cauchy = _defaults.standard_cauchy
standard_exponential = _defaults.standard_exponential
standard_gamma = _defaults.standard_gamma
standard_normal = _defaults.standard_normal
standard_t = _defaults.standard_t
triangular = _defaults.triangular
uniform = _defaults.uniform
vonmises = _defaults.vonmises
wald = _defaults.wald
weibull = _defaults.weibull
zipf = _defaults.zipf

if not _typing.TYPE_CHECKING:  # a checker would take it to mean that every name exists
    __getattr__ = _missing.attribute_hook(__name__, "numpy.random", "draw from rk.random.default_rng()")
