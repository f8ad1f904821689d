"""Each distribution against SciPy's, in every regime of its algorithm."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import BACKENDS, posing_as

import rawkern as rk

stats = pytest.importorskip("scipy.stats")

DRAWS = 20_000
# For each law: SciPy's with the same parameters, and the sets of them to try.
LAWS = {
    "exponential": (lambda scale: stats.expon(0, scale), [[2.5]]),
    "rayleigh": (lambda scale: stats.rayleigh(0, scale), [[2.5]]),
    "weibull": (stats.weibull_min, [[0.4], [3]]),
    "pareto": (stats.lomax, [[0.4], [1e9]]),
    "power": (stats.powerlaw, [[0.4], [3]]),
    "gumbel": (stats.gumbel_r, [[-1, 2.5]]),
    "laplace": (stats.laplace, [[-1, 2.5]]),
    "logistic": (stats.logistic, [[-1, 2.5]]),
    "lognormal": (lambda mean, sigma: stats.lognorm(sigma, 0, np.exp(mean)), [[-1, 2.5]]),
    "standard_cauchy": (stats.cauchy, [[]]),
    "triangular": (
        lambda left, mode, right: stats.triang((mode - left) / (right - left), left, right - left),
        [[-1, 0, 3], [2, 2, 3], [2, 3, 3]],
    ),
    "wald": (lambda mean, scale: stats.invgauss(mean / scale, 0, scale), [[2, 3], [1e4, 1e-4], [1, 500]]),
    "vonmises": (lambda mu, kappa: stats.vonmises(kappa), [[0, 1e-9], [0, 0.6], [0, 5], [0, 1e12]]),
    "gamma": (
        lambda shape, scale: stats.gamma(shape, 0, scale),
        [[0.02, 1], [0.6, 2], [1, 1], [1.4, 3], [50, 1], [1e6, 1]],
    ),
    "chisquare": (stats.chi2, [[1], [7.5]]),
    "beta": (stats.beta, [[0.03, 0.4], [0.5, 3], [2, 5], [3e4, 1e4]]),
    "f": (stats.f, [[1, 1.5], [5, 12]]),
    "standard_t": (stats.t, [[0.5], [4], [1e18]]),
    "noncentral_chisquare": (stats.ncx2, [[0.5, 1], [3, 100]]),
    "noncentral_f": (stats.ncf, [[1, 5, 2], [6, 9, 60]]),
    "geometric": (stats.geom, [[0.7], [0.02], [1e-12]]),
    "logseries": (stats.logser, [[0.05], [0.6], [0.99]]),
    "zipf": (stats.zipf, [[1.7], [4]]),
    "poisson": (stats.poisson, [[0.1], [3], [19.9], [20], [37.5], [1e5]]),
    "binomial": (
        stats.binom,
        [
            [1, 0.3],
            [12, 0.8],
            [39, 0.5],
            [40, 0.5],
            [200, 0.85],
            [10**12, 5e-12],
            [10**9, 3e-8],
            [10**6, 0.4],
        ],
    ),
    "negative_binomial": (stats.nbinom, [[0.5, 0.3], [8, 0.2], [500, 0.9]]),
    "hypergeometric": (
        lambda good, bad, count: stats.hypergeom(good + bad, good, count),
        [[1, 1, 1], [3, 90, 4], [7, 5, 9], [90, 3, 80], [40, 60, 30], [5000, 9000, 4000]],
    ),
}


def assert_counts(observed, chances):
    """Pearson's test, which the right law fails for one seed in 10,000."""
    observed, expected = np.ravel(observed), np.ravel(chances) * np.sum(observed)
    assert not observed[expected == 0].any()
    distance = ((observed - expected)[expected > 0] ** 2 / expected[expected > 0]).sum()
    assert stats.chi2.sf(distance, np.count_nonzero(expected) - 1) > 1e-4, (observed, expected)


def assert_follows(values, law):
    """Compare the counts in about 20 bins, with narrow ones in the tails."""
    edges = np.unique(law.ppf([0.002, 0.01, *np.linspace(0.05, 0.95, 15), 0.99, 0.998]))
    edges = edges[edges < law.support()[1]]
    observed = np.bincount(np.searchsorted(edges, values), minlength=len(edges) + 1)
    assert_counts(observed, np.diff([0, *law.cdf(edges), 1]))
    assert law.support()[0] <= values.min() and values.max() <= law.support()[1]


@pytest.mark.parametrize("name", LAWS)
def test_a_law_is_scipys(name):
    reference, regimes = LAWS[name]
    draw = getattr(rk.random.default_rng(0), name)
    for parameters in regimes:
        assert_follows(rk.asnumpy(draw(*parameters, size=DRAWS)), reference(*parameters))


@pytest.mark.parametrize(
    ("name", "parameters", "mean", "variance"),
    [
        ("poisson", [9e18], 9 * 10**18, 9e18),
        ("binomial", [2**62, 0.75], 3 * 2**60, 3 * 2**58),
        ("hypergeometric", [9 * 10**8, 9 * 10**8, 9 * 10**8], 45 * 10**7, 9e8 / 8),
        ("gamma", [1e24], 1e24, 1e24),
    ],
)
def test_huge_parameters_give_normal_values(name, parameters, mean, variance):
    values = rk.asnumpy(getattr(rk.random.default_rng(1), name)(*parameters, size=DRAWS))
    assert_follows((values - mean) / variance**0.5, stats.norm())
    if values.dtype == np.int64:  # float64 would have lost the last bits
        assert_counts(np.bincount(values % 4), [0.25] * 4)


def test_the_ends_of_the_parameters():
    generator, size = rk.random.default_rng(2), 500
    for value, name, *parameters in [
        *(
            [0, "poisson", 0],
            [0, "binomial", 0, 0.5],
            [0, "binomial", 9, 0],
            [2**62 + 1, "binomial", 2**62 + 1, 1],
        ),
        *([1, "geometric", 1], [2**63 - 1, "geometric", 1e-300], [1, "logseries", 0], [1, "zipf", np.inf]),
        *(
            [0, "gamma", 0],
            [0, "gamma", -0.0],
            [np.inf, "gamma", np.inf],
            [0, "weibull", 0],
            [1, "vonmises", 1, np.inf],
        ),
        *([0, "negative_binomial", 3, 1], [0, "hypergeometric", 0, 0, 0], [4, "hypergeometric", 4, 5, 9]),
        [10**9 - 2, "hypergeometric", 10**9 - 1, 0, 10**9 - 2],
    ]:
        assert set(getattr(generator, name)(*parameters, size=size).tolist()) == {value}, name
    coins = rk.asnumpy(generator.beta(1e-320, 3e-320, 4000))
    assert_counts([np.sum(coins == 1), np.sum(coins == 0)], [0.25, 0.75])
    assert np.isin(coins, (0, 1)).all() and int(generator.zipf(1 + 1e-12, size).min()) > 0
    angles = rk.asnumpy(generator.vonmises(3 + 4 * np.pi, 2, 4000))
    assert abs(angles).max() <= np.pi
    assert_follows((angles - 3 + np.pi) % (2 * np.pi) - np.pi, stats.vonmises(2))


def test_the_hat_of_the_ratio_of_uniforms_covers_every_small_urn():
    """Stadlober's bound at its tightest, which is where sampling could not show a small gap."""
    good, bad, count, k = np.ogrid[:16, 1:16, 1:16, :16]
    with np.errstate(all="ignore"):
        chances = stats.hypergeom.pmf(k, good + bad, good, count)
        mean = (chances * k).sum(-1, keepdims=True)
        variance = (chances * (k - mean) ** 2).sum(-1, keepdims=True)
        reach = (abs(k - mean) + 0.5) * np.sqrt(chances / chances.max(-1, keepdims=True))
    assert np.nanmax(reach / (np.sqrt(2 / np.e * (variance + 0.5)) + 1.5 - np.sqrt(3 / np.e))) <= 1


def test_each_element_has_its_own_parameters():
    generator, lam = rk.random.default_rng(3), [0.5, 300, 4, 25]
    columns = rk.asnumpy(generator.poisson(rk.asarray(lam, rk.float16)[::-1], (4000, 4))).T[::-1]
    for values, mean in zip(columns, lam, strict=True):
        assert_follows(values, stats.poisson(mean))
    assert abs(np.corrcoef(columns) - np.eye(4)).max() < 0.07
    found = generator.binomial([[3], [50]], rk.asarray([0, 1]))
    assert (found.dtype, found.tolist()) == (rk.int64, [[0, 3], [0, 50]])


def test_integers_between_arrays():
    generator = rk.random.default_rng(4)
    low, high = rk.asarray([-2, 7, -(2**63)]), rk.asarray([3, 7, 2**63 - 1])
    few, one, any_ = rk.asnumpy(generator.integers(low, high, (3000, 3), endpoint=True)).T
    assert_counts(np.bincount(few + 2), [1 / 6] * 6)
    assert_counts(np.bincount((any_ >> 62) * 4 + 8 + any_ % 4), [1 / 16] * 16)
    assert set(one) == {7}
    assert generator.integers([255, 3], [256, 4], dtype=rk.uint8).tolist() == [255, 3]
    assert generator.integers([2**63 - 1], 2**63).tolist() == [2**63 - 1]


def test_dirichlet():
    generator, alpha = rk.random.default_rng(5), [0.3, 0, 2, 6]
    values = rk.asnumpy(generator.dirichlet(alpha, 5000))
    assert np.allclose(values.sum(1), 1) and not values[:, 1].any()
    for at in (0, 2, 3):
        assert_follows(values[:, at], stats.beta(alpha[at], sum(alpha) - alpha[at]))
    corners = rk.asnumpy(generator.dirichlet([1e-9, 0, 1e-9, 2e-9], 2000))
    assert_counts(corners.sum(0), [0.25, 0, 0.25, 0.5])


def test_multinomial_and_its_twin_without_replacement():
    generator, pvals, colors = rk.random.default_rng(6), [0.1, 0.3, 0, 0.4, 0.2], [3, 0, 9, 40, 8]
    counts = rk.asnumpy(generator.multinomial(70, [*pvals[:-1], 0], 3000))  # the last takes the rest
    taken = rk.asnumpy(generator.multivariate_hypergeometric(colors, 25, 3000))
    assert set(counts.sum(1)) == {70} and set(taken.sum(1)) == {25}
    assert not counts[:, 2].any() and not taken[:, 1].any()
    for at in (0, 3, 4):
        assert_follows(counts[:, at], stats.binom(70, pvals[at]))
        assert_follows(taken[:, at], stats.hypergeom(60, colors[at], 25))
    assert generator.multinomial([[2], [5]], [[1, 0], [0, 1]]).tolist() == [
        [[2, 0], [0, 2]],
        [[5, 0], [0, 5]],
    ]
    assert generator.multinomial(4, [1.0]).tolist() == [4]


def test_multivariate_normal_with_a_singular_and_badly_scaled_covariance():
    scales, mean = np.array([1e-12, 1, 1e6, 1]), [0, 1, 2, 3]
    mixing = np.array([[1, 0.5, 1.5, 0], [0, -2, -2, 0]])  # the third is the sum of the first two
    cov = (mixing * scales).T @ (mixing * scales)
    found = rk.random.default_rng(7).multivariate_normal(mean, rk.asarray(cov), 8000)
    values = (rk.asnumpy(found) - mean) / scales
    assert np.allclose(values @ [1, 1, -1, 0], 0, atol=1e-9) and not values[:, 3].any()
    for direction in ([1, 0, 0, 0], [0, 1, 0, 0], [3, -1, 0, 0]):
        assert_follows(values @ direction, stats.norm(0, np.linalg.norm(mixing @ direction)))


def frequencies(rows):
    """How often each different row occurs, in their sorted order."""
    return np.unique(rows, axis=0, return_counts=True)[1]


def test_every_order_is_equally_likely():
    x = rk.broadcast_to(rk.arange(4)[:, None], (4, 3000))
    orders = rk.asnumpy(rk.random.default_rng(8).permuted(x, axis=0)).T
    assert (np.sort(orders) == np.arange(4)).all()
    assert_counts(frequencies(orders), [1 / 24] * 24)


def test_choices_follow_their_chances():
    generator, p = rk.random.default_rng(9), [0, 0.5, 0.3, 0, 0.2, 0]
    assert_counts(np.bincount(rk.asnumpy(generator.choice(6, DRAWS, p=p)), minlength=6), p)
    assert_counts(frequencies(rk.asnumpy(generator.choice([5, 6, 7], 3000))), [1 / 3] * 3)
    on_device = rk.asarray(p)
    graph = rk.capture(generator.choice, 6, 2, False, on_device)
    pairs = [(a, b) for a in (1, 2, 4) for b in (1, 2, 4) if a != b]
    assert_counts(
        frequencies([graph().tolist() for _ in range(400)]), [p[a] * p[b] / (1 - p[a]) for a, b in pairs]
    )


@pytest.mark.parametrize(("population", "count"), [(3000, 1500), (2**16, 3000), (10**15, 1500)])
def test_a_choice_without_replacement_has_no_repeats_and_no_order(population, count):
    chosen = rk.asnumpy(rk.random.default_rng(10).choice(population, count, replace=False))
    assert len(set(chosen)) == count
    assert_follows(chosen[: count // 2], stats.randint(0, population))


def some_draws(names):
    generator = rk.random.default_rng(2027)
    return {name: getattr(generator, name)(*LAWS[name][1][-1], size=300).tolist() for name in names}


@pytest.mark.parametrize(
    "names", [("beta", "negative_binomial"), pytest.param(LAWS, marks=pytest.mark.sweep)], ids=["some", "all"]
)
def test_both_back_ends_give_the_same_bits(names):
    found = []
    for backend, arch in zip(BACKENDS, (75, 80), strict=True):
        with rk.options(backend=backend), posing_as(arch):
            found.append(some_draws(names))
    assert found[0] == found[1]


def test_a_value_does_not_depend_on_the_shape_or_on_how_its_parameters_come():
    whole = rk.random.default_rng(11).poisson(30, 600).tolist()
    generator = rk.random.default_rng(11)
    parts = generator.poisson(30, (3, 43)), generator.poisson(rk.full(400, 30.0)), generator.poisson([30], 71)
    assert [it for part in parts for it in part.ravel().tolist()] == whole


def fingerprints():
    """One number for each stream. A weighted sum shows a change of order too."""
    generator, p = rk.random.default_rng(2027), [0.5, 0, 0.2, 0.3]
    drawn = {
        name: np.concatenate([rk.asnumpy(getattr(generator, name)(*it, size=9)) for it in regimes])
        for name, (_, regimes) in LAWS.items()
    }
    for name, *arguments in [
        *(
            ["integers", [5, 10**6]],
            ["permutation", 20],
            ["choice", 4, 9, True, p],
            ["choice", 4, 3, False, p],
        ),
        *(["choice", 3000, 1500, False], ["choice", 10**9, 3, False], ["dirichlet", [0.3, 0, 2, 6]]),
        *(["multinomial", 70, p], ["multivariate_hypergeometric", [3, 9, 40], 25]),
        ["multivariate_normal", [0, 0], [[2, 1], [1, 3]]],
    ]:
        drawn[f"{name} {arguments}"] = rk.asnumpy(getattr(generator, name)(*arguments))
    return {name: float(np.arcsinh(it) @ np.arange(1, len(it) + 1)) for name, it in drawn.items()}


def test_a_seed_keeps_every_stream():
    """These numbers are a promise: see the docs."""
    promised = json.loads((Path(__file__).parents[1] / "data" / "random_streams.json").read_text())
    assert fingerprints() == pytest.approx(promised, rel=1e-11)
