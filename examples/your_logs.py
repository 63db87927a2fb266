"""What picking on the test set is worth, from CSV logs. It needs only NumPy, and takes seconds.

The loop stands for any training of your own: a linear classifier of MNIST's digits. Afterwards, try

    audit logs logs/ --test test_accuracy --validation val_accuracy
"""

import csv
from pathlib import Path

import numpy as np

from audit import api
from audit.data.mnist.source import load_digits

digits = load_digits(None)
images, labels = digits.train.images.reshape(-1, 784) / np.float32(255), digits.train.labels
# Three parts of the training set stand for your own splits.
training, validation, test = slice(0, 3_000), slice(3_000, 5_000), slice(5_000, 7_000)

Path("logs").mkdir(exist_ok=True)
for seed in range(10):
    random, weights = np.random.default_rng(seed), np.zeros((784, 10), np.float32)
    with Path(f"logs/seed-{seed}.csv").open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["epoch", "val_accuracy", "test_accuracy"])
        for epoch in range(30):
            for batch in random.permutation(training.stop).reshape(-1, 50):
                scores = np.exp(images[batch] @ weights)
                errors = scores / scores.sum(axis=1, keepdims=True) - np.eye(10)[labels[batch]]
                weights -= 0.01 * images[batch].T @ errors
            right = [
                (images[part] @ weights).argmax(1) == labels[part] for part in (validation, test)
            ]
            log.writerow([epoch, *(own.mean() for own in right)])

found = api.read_logs("logs", test="test_accuracy", validation="val_accuracy", out="logs-report")
for rule, figure in found.rules.items():
    print(f"{rule:16} {figure.mean:.4f}")
