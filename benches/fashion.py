"""Time to 88% on Fashion-MNIST (Zalando, MIT licence), as Debian's dataset-fashion-mnist has it."""

import argparse
import gzip
import importlib.util
import statistics
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np

import fastnn
from benches.harness import figure, processes_for, publish, table, timed

SIZES, BATCH, GOAL, MAX_EPOCHS = [784, 256, 128, 10], 128, 0.88, 30


def read(folder, part):
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{kind}-ubyte.gz").read_bytes()), "uint8")
        for kind in ("images-idx3", "labels-idx1")
    )
    return images[16:].reshape(-1, 784) / np.float32(255), labels[8:].astype(int)


# Each contender starts from the same weights, and gives a function for an epoch and one to predict.
def with_fastnn(net, X, y, seed):
    options = {"batch_size": BATCH, "max_iter": 1, "resume": True, "seed": seed}
    return lambda: fastnn.train(net, X, y, "adam", **options), net.predict


def with_scikit_learn(net, X, y, seed):
    from sklearn.neural_network import MLPClassifier

    mlp = MLPClassifier(SIZES[1:-1], alpha=0, random_state=np.random.RandomState(seed))
    mlp.partial_fit(X[:1], y[:1], classes=range(10)).set_params(batch_size=BATCH)
    mlp.coefs_, mlp.intercepts_ = list(net.weights), list(net.biases)
    return lambda: mlp.partial_fit(X, y), mlp.predict_proba


def with_pytorch(net, X, y, seed):
    import torch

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

    return epoch, lambda X: model(torch.from_numpy(X)).detach().numpy()


def time_to_goal(prepare, folder, seed):
    """The seconds in training, and the epochs."""
    training, (X_test, y_test) = read(folder, "train"), read(folder, "t10k")
    net = fastnn.Network(SIZES, "relu", "cross_entropy", seed=seed)
    (epoch, predict), times = prepare(net, *training, seed), []
    while np.mean(predict(X_test).argmax(axis=1) == y_test) < GOAL:
        if len(times) == MAX_EPOCHS:
            return np.inf, MAX_EPOCHS
        times.append(timed(epoch)[0])
    return sum(times), len(times)


def race(contenders, folder):
    """Medians over five seeds, on the better number of cores. The contenders take turns."""
    runs, results = defaultdict(list), {}
    with processes_for(contenders) as calls:
        for seed, (name, n_cores) in product(range(5), calls):
            run = calls[name, n_cores](time_to_goal, contenders[name], folder, seed)
            runs[name, n_cores].append(run)
    for (name, _), its_runs in runs.items():
        medians = tuple(map(statistics.median, zip(*its_runs, strict=True)))
        results[name] = min(medians, results.get(name, medians))
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default="/usr/share/datasets/fashion-mnist")
    folder = parser.parse_args().folder
    contenders = {"fastnn": with_fastnn, "scikit-learn": with_scikit_learn}
    if importlib.util.find_spec("torch"):
        contenders["PyTorch"] = with_pytorch
    else:
        print("PyTorch is absent")
    results = race(contenders, folder)
    rows = [
        [name, figure(seconds), epochs, f"{seconds / results['fastnn'][0]:.1f}x"]
        for name, (seconds, epochs) in results.items()
    ]
    publish("fashion", table(["", "Seconds to 88%", "Epochs", "Over fastnn"], rows))


if __name__ == "__main__":
    main()
