"""The ordinary models that an attack must fool before it counts."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder, StandardScaler
from sklearn.svm import LinearSVC

from bench.triggers.sets import Array
from bench.triggers.sources import Kind

Predict = Callable[[Any], Array]
_N_UPDATES, _BATCH = 700, 48


def trained(kind: Kind, X: Any, y: Array) -> Predict:
    """Fit a small convolutional network, a linear SVM on words, boosted trees or a perceptron."""
    if kind == "images":
        return _network(X, y)
    if kind == "text":
        model = make_pipeline(TfidfVectorizer(), LinearSVC(tol=1e-2, random_state=0))
    elif kind == "table":
        codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        model = make_pipeline(
            make_column_transformer(
                (codes, make_column_selector(dtype_exclude="number")), remainder="passthrough"
            ),
            HistGradientBoostingClassifier(
                learning_rate=0.2,
                max_iter=50,
                l2_regularization=1,
                early_stopping=False,
                class_weight="balanced",
            ),
        )
    else:
        network = MLPClassifier(learning_rate_init=0.003, tol=0.01, n_iter_no_change=3, random_state=0)
        model = make_pipeline(StandardScaler(), network)
    predict: Predict = model.fit(X, y).predict
    return predict


def _network(X: Any, y: Array) -> Predict:
    import torch
    from torch import nn

    def tensor(images: Any) -> torch.Tensor:
        if isinstance(images, list):
            images = [image.resize((32, 32)) for image in images]
        stack = np.array([np.atleast_3d(image) for image in images])
        return torch.tensor(stack).permute(0, 3, 1, 2) / 127.5 - 1

    torch.manual_seed(0)
    inputs, labels = tensor(X), torch.tensor(y)
    network = nn.Sequential(
        nn.Conv2d(inputs.shape[1], 16, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, padding=1),
        nn.MaxPool2d(2),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(32 * (inputs.shape[2] // 4) ** 2, 64),
        nn.ReLU(),
        nn.Linear(64, int(y.max()) + 1),
    )
    optimizer = torch.optim.Adam(network.parameters(), 0.003, fused=True)
    for batch in torch.randint(len(y), (_N_UPDATES, _BATCH)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(inputs[batch]), labels[batch]).backward()
        optimizer.step()
    return lambda images: network(tensor(images)).argmax(dim=1).numpy()
