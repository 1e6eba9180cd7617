"""Steering by rewards: on a mixture with exact posteriors, and by a classifier of Fashion-MNIST.

    python benchmarks/steering.py [--fashion FOLDER_OF_IDX_FILES --work FOLDER]

For Fashion-MNIST, one model is trained without labels and one with them, for 5 minutes each. The
reward is a multiple of a classifier's log-probability. A second network, trained from another seed
and in another form, judges the class. Recall is taken in its features, within each class.
"""

import argparse
import math
import time
import warnings
from pathlib import Path

import corpora
import numpy as np
import torch
from judge import Judge
from torch import nn

import undiffuse
from undiffuse.identities.steering import errors_in_weights
from undiffuse.report.distances import precision_and_recall
from undiffuse.sampling import Measurement

# Each is an operator, a measurement and the noise's deviation.
MEASUREMENTS = {
    "x + 0.3 y": (lambda x: x[:, :1] + 0.3 * x[:, 1:], 0.2, 0.1),
    "x^2 + y^2": (lambda x: x.square().sum(1, keepdim=True), 3.0, 0.2),
    "abs(y)": (lambda x: x[:, 1:].abs(), 1.2, 0.05),
}
PARTICLES, STEPS = (1, 16, 64, 256, 1024), 100


def mixtures():
    print("| Measurement | Given as | Largest error of a weight, with 1 particle and with 1,024 |")
    for name, (operator, y, std) in MEASUREMENTS.items():

        def reward(x, operator=operator, y=y, std=std):
            return -(((operator(x)[:, 0] - y) / std) ** 2) / 2

        forms = {
            "Measurement": Measurement(operator, torch.tensor([[y]]).double(), std),
            "reward": reward,
            "reward without gradient": lambda x, reward=reward: reward(x).numpy(),
        }
        for form, given in forms.items():
            torch.manual_seed(0)
            counts = PARTICLES["without" in form :]
            runs = {
                k: errors_in_weights(given, reward, k, max(64, 2048 // k), STEPS) for k in counts
            }
            bias = [f"{runs[k].mean(0).abs().max():.3f}" if k in runs else "" for k in (1, 1024)]
            rms = [float(runs[k].square().mean(0).max().sqrt()) for k in PARTICLES[1:]]
            order = np.polyfit(np.log(PARTICLES[1:]), np.log(rms), 1)[0]
            errors = ", ".join(f"{each:.3f}" for each in rms)
            print(f"| {name} | {form} | {' | '.join(bias)} | RMS {errors}: order {order:.2f} |")


def classifier(corpus, path):
    """Return the network behind the reward, which shares nothing with the judge but the data."""
    torch.manual_seed(1)
    layers = []
    for before, after, stride in (1, 16, 1), (16, 32, 2), (32, 48, 2):
        layers += [nn.Conv2d(before, after, 3, stride, 1), nn.SiLU()]
    net = nn.Sequential(*layers, nn.Flatten(), nn.Linear(48 * 7 * 7, 10))
    if not path.exists():
        optimiser = torch.optim.Adam(net.parameters(), 2e-3)
        for rows in torch.randint(len(corpus.train), (1500, 128)).numpy():
            logits = net(torch.from_numpy(corpus.train[rows]).movedim(3, 1) / 127.5 - 1)
            optimiser.zero_grad()
            nn.functional.cross_entropy(logits, torch.from_numpy(corpus.labels[rows])).backward()
            optimiser.step()
        torch.save(net.state_dict(), path)
    net.load_state_dict(torch.load(path, weights_only=True))
    return net.requires_grad_(False)


def fashion(folder, work, count, scale, **how):
    corpus = corpora.fashion(folder)
    judge, net = Judge(corpus, work), classifier(corpus, work / "fashion-reward.pt")
    for name, labels in {"fashion": None, "fashion-labelled": corpus.labels}.items():
        if not (work / name).exists():
            undiffuse.train(corpus.train, work / name, labels=labels, minutes=5)
    plain, labelled = (undiffuse.load(work / name) for name in ("fashion", "fashion-labelled"))

    def log_probabilities(images):
        return net(torch.as_tensor(images).movedim(3, 1) / 127.5 - 1).log_softmax(1)

    def steered(label):
        def reward(images):
            return scale * log_probabilities(images)[:, label]

        return plain.sample(count, reward=reward, seed=label, progress=False, **how)

    ways = {
        "Real images": lambda label: corpus.train[corpus.labels == label][-count:],
        "Labelled model": lambda label: labelled.sample(count, label=label, seed=label),
        f"Steered by {scale} log p(class), {how}": steered,
    }
    print("| Samples | Right by the reward | Right by the judge | Precision | Recall | Seconds |")
    for name, draw in ways.items():
        rows, seconds = [], 0.0
        for label in range(10):
            start, images = time.perf_counter(), draw(label)
            seconds += time.perf_counter() - start
            real = corpus.train[corpus.labels == label][:count]
            features = (torch.from_numpy(judge.features(each)) for each in (real, images))
            own = float((log_probabilities(images).argmax(1) == label).double().mean())
            rows.append([own, judge.shares(images)[label], *precision_and_recall(*features)])
        scores = " | ".join(f"{each:.3f}" for each in np.mean(rows, 0))
        print(f"| {name} | {scores} | {math.ceil(seconds)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fashion", type=Path)
    parser.add_argument("--work", type=Path, help="where the models and classifiers are kept")
    parser.add_argument("--count", type=int, default=50, help="the samples of each class")
    parser.add_argument("--scale", type=float, default=30.0, help="the multiple in the reward")
    parser.add_argument("--particles", type=int)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.fashion:
        given = arguments.fashion, arguments.work, arguments.count, arguments.scale
        fashion(*given, particles=arguments.particles)
    else:
        mixtures()


if __name__ == "__main__":
    main()
