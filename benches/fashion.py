"""Training on Fashion-MNIST (Zalando, MIT licence), as Debian's dataset-fashion-mnist has it."""

import argparse
import functools
import gzip
import importlib.util
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np

import fastnn
from benches.harness import figure, processes_for, publish, table, timed

SIZES, BATCH, GOAL, MAX_EPOCHS = [784, 256, 128, 10], 128, 0.88, 30
SEEDS = range(5)


@functools.cache
def read(folder, part):
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()), "uint8")
        for kind in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 784) / np.float32(255), labels[8:].astype(int)


def accuracy(predict, X, y):
    return np.mean(predict(X).argmax(axis=1) == y)


def by_epochs(epoch, predict, test, goal):
    """The seconds in training until the test accuracy reaches the goal, and the epochs."""
    seconds = 0
    for n_epochs in range(1, MAX_EPOCHS + 1):
        seconds += timed(epoch)[0]
        if accuracy(predict, *test) >= goal:
            return seconds, n_epochs
    return np.inf, MAX_EPOCHS


def network(seed):
    return fastnn.Network(SIZES, "relu", "cross_entropy", seed=seed)


def with_fastnn_as_it_comes(X, y, test, seed, goal):
    scoring, reached = 0, False

    def stop_at_goal(progress):
        nonlocal scoring, reached
        seconds, score = timed(accuracy, progress.network.predict, *test)
        scoring, reached = scoring + seconds, score >= goal
        return reached

    seconds, result = timed(fastnn.train, network(seed), X, y, callback=stop_at_goal, seed=seed)
    return seconds - scoring if reached else np.inf, result.n_iter


def with_scikit_learn_as_it_comes(X, y, test, seed, goal):
    from sklearn.neural_network import MLPClassifier

    mlp = MLPClassifier(SIZES[1:-1], random_state=np.random.RandomState(seed))
    return by_epochs(
        lambda: mlp.partial_fit(X, y, classes=range(10)), mlp.predict_proba, test, goal
    )


def with_fastnn(X, y, test, seed, goal):
    net, options = network(seed), {"batch_size": BATCH, "max_iter": 1, "resume": True, "seed": seed}
    return by_epochs(lambda: fastnn.train(net, X, y, "adam", **options), net.predict, test, goal)


def with_pytorch(X, y, test, seed, goal):
    import torch

    net = network(seed)
    torch.manual_seed(seed)
    torch.set_flush_denormal(True)
    layers = [m for w in net.weights for m in (torch.nn.Linear(*w.shape), torch.nn.ReLU(True))]
    model, X, y = torch.nn.Sequential(*layers[:-1]), torch.from_numpy(X), torch.from_numpy(y)
    model.load_state_dict(fastnn.to_state_dict(net))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def epoch():
        for rows in torch.randperm(len(X)).split(BATCH):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(X[rows]), y[rows]).backward()
            optimizer.step()

    return by_epochs(epoch, lambda X: model(torch.from_numpy(X)).detach().numpy(), test, goal)


def time_to_goal(contender, folder, seed, goal):
    return contender(*read(folder, "train"), read(folder, "t10k"), seed, goal)


def race(folder):
    """Medians over five seeds, in turns. Each has the number of cores that suits it."""
    contenders = {
        "fastnn, nothing set": with_fastnn_as_it_comes,
        "scikit-learn, nothing set": with_scikit_learn_as_it_comes,
        "fastnn's `adam`, batch 128": with_fastnn,
    }
    if importlib.util.find_spec("torch"):
        contenders["PyTorch's Adam, batch 128"] = with_pytorch
    else:
        print("PyTorch is absent")
    probes, runs = defaultdict(list), defaultdict(list)
    with processes_for(contenders) as calls:
        for _, (name, n_cores) in product(range(3), calls):
            one_epoch = calls[name, n_cores](time_to_goal, contenders[name], folder, 0, 0)
            probes[name].append((one_epoch, n_cores))
        for seed, name in product(SEEDS, contenders):
            call = calls[name, min(probes[name])[1]]
            runs[name].append(call(time_to_goal, contenders[name], folder, seed, GOAL))
    medians = {name: np.median(its_runs, axis=0) for name, its_runs in runs.items()}
    ours = medians["fastnn, nothing set"][0]
    rows = [
        [name, figure(seconds), int(epochs), f"{seconds / ours:.1f}x"]
        for name, (seconds, epochs) in medians.items()
    ]
    header = ["", "Seconds to 88%", "Epochs", "Over the first"]
    publish("fashion", table(header, rows), "solvers.md")


def precisions(folder):
    """Ten epochs of the default solver with each kind of product, in turns."""
    training, test, runs = read(folder, "train"), read(folder, "t10k"), defaultdict(list)
    for seed, matmul in product(SEEDS, ("float32", "bfloat16")):
        net = network(seed)
        with fastnn.config_context(matmul=matmul):
            seconds = fastnn.train(net, *training, max_iter=10, seed=seed).seconds
            runs[matmul].append((100 * accuracy(net.predict, *test), seconds))
    rows, baseline = [], np.median(runs["float32"], axis=0)[1]
    for matmul, its_runs in runs.items():
        scores, times = np.transpose(its_runs)
        spread, seconds = f"{scores.min():.2f} to {scores.max():.2f}", np.median(times)
        time = f"{figure(seconds)} ({seconds / baseline:.2f})"
        rows.append([matmul, f"{scores.mean():.2f}", spread, time])
    header = ["Products in", "Mean accuracy, %", "Range", "Median seconds"]
    publish("fashion-bfloat16", table(header, rows), "solvers.md")


def main():
    parts = {part.__name__: part for part in (race, precisions)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        parts[name](arguments.folder)


if __name__ == "__main__":
    main()
