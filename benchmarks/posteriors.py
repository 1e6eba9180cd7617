"""Posteriors from 10,000 simulations, against the references of the sbibm benchmark.

    pip install --no-deps --target peers sbibm
    python benchmarks/posteriors.py peers/sbibm ours two_moons gaussian_mixture slcp
    python benchmarks/posteriors.py peers/sbibm npe two_moons    # This needs the sbi package.

The tasks are those of Lueckmann et al. 2021, arXiv:2101.04653, appendix T. C2ST is the accuracy
with which a classifier tells 10,000 samples from as many of the reference: 0.5 is perfect. It is
sbibm's classifier, on the first of its five folds unless --folds asks for more.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neural_network import MLPClassifier

import undiffuse

Sampler = Callable[[np.ndarray, int], np.ndarray]
Pairs = tuple[np.ndarray, np.ndarray]
BOXES = {"two_moons": 1, "gaussian_mixture": 10, "slcp": 3, "gaussian_linear_uniform": 1}
SIR_PRIOR = np.log([0.4, 0.125]), np.array([0.5, 0.2])


def two_moons(rng: Generator, count: int) -> Pairs:
    theta = rng.uniform(-1, 1, (count, 2))
    arc = rng.normal(0.1, 0.01, count) * np.exp(1j * rng.uniform(-np.pi / 2, np.pi / 2, count))
    moved = np.array([-abs(theta.sum(1)), theta[:, 1] - theta[:, 0]]) / 2**0.5
    return theta, (moved + np.array([arc.real + 0.25, arc.imag])).T


def gaussian_mixture(rng: Generator, count: int) -> Pairs:
    theta = rng.uniform(-10, 10, (count, 2))
    return theta, rng.normal(theta, rng.choice([1, 0.1], (count, 1)))


def slcp(rng: Generator, count: int) -> Pairs:
    theta, (first, second) = rng.uniform(-3, 3, (count, 5)), rng.normal(size=(2, count, 4))
    rho = np.tanh(theta[:, 4:])
    noise = np.stack([first, rho * first + np.sqrt(1 - rho**2) * second], 2)
    x = rng.normal(theta[:, None, :2] + theta[:, None, 2:4] ** 2 * noise, 1e-3)
    return theta, x.reshape(count, 8)


def gaussian_linear_uniform(rng: Generator, count: int) -> Pairs:
    theta = rng.uniform(-1, 1, (count, 10))
    return theta, rng.normal(theta, 0.1**0.5)


def sir(rng: Generator, count: int) -> Pairs:
    """Simulate an epidemic: the infected among 1,000 of a million people, every 17 days."""
    theta, step = rng.lognormal(*SIR_PRIOR, (count, 2)), 0.05

    def rates(state: np.ndarray) -> np.ndarray:
        infections = theta[:, 0] * state[0] * state[1]
        return np.array([-infections, infections - theta[:, 1] * state[1]])

    state, infected = np.outer([1 - 1e-6, 1e-6], np.ones(count)), []
    for _ in range(10):
        infected.append(state[1])
        for _ in range(round(17 / step)):
            state = state + step * rates(state + step / 2 * rates(state))
    return theta, rng.binomial(1000, np.clip(infected, 0, 1)).T.astype(float)


TASKS = {t.__name__: t for t in (two_moons, gaussian_mixture, slcp, gaussian_linear_uniform, sir)}


def ours(task: str, theta: np.ndarray, x: np.ndarray, minutes: float) -> Sampler:
    model = undiffuse.train(theta, condition=x, minutes=minutes)
    return lambda observed, count: model.sample(count, condition=observed)


def npe(task: str, theta: np.ndarray, x: np.ndarray, minutes: float) -> Sampler:
    """Train sbi's NPE with a neural spline flow, until it converges or the time is up."""
    from sbi.inference import NPE
    from sbi.utils import BoxUniform

    prior = torch.distributions.LogNormal(*(torch.tensor(each).float() for each in SIR_PRIOR))
    side = BOXES.get(task, 0) * torch.ones(theta.shape[1])
    prior = BoxUniform(-side, side) if task in BOXES else torch.distributions.Independent(prior, 1)
    deadline = time.perf_counter() + 60 * minutes

    class Timed(NPE):
        def _converged(self, patience: int) -> bool:
            return super()._converged(0 if time.perf_counter() > deadline else patience)

    inference = Timed(prior, "nsf", show_progress_bars=False)
    inference.append_simulations(*(torch.tensor(each).float() for each in (theta, x))).train()
    posterior = inference.build_posterior()
    return lambda observed, count: posterior.sample(
        (count,), torch.tensor(observed).float(), show_progress_bars=False
    ).numpy()


def c2st(reference: np.ndarray, samples: np.ndarray, folds: int) -> float:
    """Return a classifier's accuracy in telling `samples` from `reference`. 0.5 is perfect."""
    both = (np.concatenate([reference, samples]) - reference.mean(0)) / reference.std(0)
    classes = np.arange(len(both)) >= len(reference)
    classifier = MLPClassifier([10 * both.shape[1]] * 2, max_iter=10_000, random_state=1)
    splits = islice(KFold(5, shuffle=True, random_state=1).split(both), folds)
    return cross_val_score(classifier, both.astype(np.float32), classes, cv=[*splits]).mean()


def read(package: Path, task: str, number: int) -> Pairs:
    """Read one of sbibm's observations, and samples of its true posterior."""
    home = package / "tasks" / task / "files" / f"num_observation_{number}"
    names = "observation.csv", "reference_posterior_samples.csv.bz2"
    observed, reference = (np.loadtxt(home / name, delimiter=",", skiprows=1) for name in names)
    return observed, reference


def posteriors(given: argparse.Namespace) -> dict:
    """Train on 2,000 simulations, and return the coverage on 500 more, for `calibration.py`."""
    length = (
        {"iterations": given.iterations} if given.iterations else {"minutes": given.minutes or 0.5}
    )
    rows, shown = {}, ("verdict", "coverage_90", "coverage_margin", "parameter_coverage_90")
    for name in "two_moons", "slcp", "sir":
        theta, x = TASKS[name](np.random.default_rng(0), 2500)
        model = undiffuse.train(theta[:2000], condition=x[:2000], **length)
        report = undiffuse.evaluate(model, theta[2000:], condition=x[2000:], n=500)["calibration"]
        rows[name] = {key: report[key] for key in shown}
    return rows


def main() -> None:
    methods = {"ours": ours, "npe": npe}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path, help="The folder of the sbibm package.")
    parser.add_argument("method", choices=methods)
    parser.add_argument("tasks", nargs="+", choices=TASKS)
    parser.add_argument("--minutes", type=float, default=3)
    parser.add_argument("--simulations", type=int, default=10_000)
    parser.add_argument("--folds", type=int, default=1)
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    for task in given.tasks:
        torch.manual_seed(0)
        theta, x = TASKS[task](np.random.default_rng(0), given.simulations)
        started = time.perf_counter()
        sampler = methods[given.method](task, theta, x, given.minutes)
        seconds, scores = round(time.perf_counter() - started), []
        for observed, reference in (read(given.package, task, k) for k in range(1, 11)):
            scores.append(round(c2st(reference, sampler(observed, len(reference)), given.folds), 3))
        figures = {"c2st": round(np.mean(scores), 3), "each": scores, "seconds": seconds}
        print(task, json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
