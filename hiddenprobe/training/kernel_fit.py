"""Fit the default method's kernel head, and choose between it and the neural one.

The head is kernel ridge regression towards the negative gradient of the task's loss at the best constant
output, which suits any task. Leaving out each group in turn has a closed form, and that cross-validation
chooses the kernels, the penalty and the outputs' scale.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from hiddenprobe.core.devices import exact_float32
from hiddenprobe.core.errors import RunError
from hiddenprobe.methods.probing.hiddenprobe.kernel import KernelReadout
from hiddenprobe.methods.probing.hiddenprobe.settings import HiddenProbeSettings
from hiddenprobe.methods.probing.model import ProbingModel
from hiddenprobe.networks.architecture_table import grouped
from hiddenprobe.predictor.inference import EVAL_BATCH
from hiddenprobe.predictor.model import Predictor
from hiddenprobe.tasks.bootstrap import Resamples
from hiddenprobe.training.blame import blame_oversized
from hiddenprobe.training.data import SplitDataset

MAX_EXAMPLES = 2048
MAX_CROSS_VALIDATED = 384  # of the examples, to choose the kernels
MAX_COMPARED = 1024  # validation networks, to choose the head
PENALTIES = (1e-3, 1e-2, 0.03, 0.1, 0.3, 1, 3, 10)
# The neural head must win this fraction of the bootstrap draws, since validation also chose its epoch.
NEURAL_WINS = 0.95
MIN_COMPARED_GROUPS = 20  # among fewer, a few lucky networks would win every draw

Loss = Callable[[Tensor], Tensor]  # of the examples' raw outputs


class Ridge(NamedTuple):
    error: float  # the mean squared error of `held_out`
    coefficients: Tensor
    held_out: Tensor  # each example's prediction by a fit without its group


def head_of(predictor: Predictor) -> str:
    settings = predictor.method.settings
    return settings.head if isinstance(settings, HiddenProbeSettings) else "neural"


@exact_float32()
def choose_head(predictor: Predictor, train: SplitDataset, val: SplitDataset) -> None:
    """Give a trained predictor of `head: auto` a kernel head on its probes, unless its own is better."""
    if head_of(predictor) != "auto":
        return
    bank = predictor.bank() if predictor.method.cached_capture else None
    with torch.random.fork_rng([]):
        rival = Predictor(predictor.method.changed({"head": "kernel"}), predictor.zoo, bank)
    rival.model.probes = predictor.model.probes
    rival.label_mean, rival.label_scale = predictor.label_mean, predictor.label_scale
    fit_kernel(rival.to(predictor.label_mean.device), train)
    can_compare = len(val.rows["group"].unique()) >= MIN_COMPARED_GROUPS
    if _is_clearly_better(predictor, rival, val) if can_compare else len(train) > MAX_EXAMPLES:
        predictor.method = predictor.method.changed({"head": "neural"})
    else:
        predictor.method, predictor.model = rival.method, rival.model


def _is_clearly_better(predictor: Predictor, rival: Predictor, val: SplitDataset) -> bool:
    rows, task = val.sample_rows(MAX_COMPARED), predictor.task
    resamples = Resamples(val.rows["group"].to_numpy()[rows])
    own, theirs = (
        resamples.scores(
            val.labels[rows], task.predicted_labels(model.predict(val.sample(MAX_COMPARED, EVAL_BATCH))), task
        )
        for model in (predictor, rival)
    )
    return bool((own > theirs).mean() >= NEURAL_WINS)


@torch.no_grad()
def fit_kernel(predictor: Predictor, train: SplitDataset) -> None:
    """Fit a predictor of `head: kernel` whose labels' scale is known. Its probes stay as they are."""
    model = cast(ProbingModel, predictor.model.eval())
    readout, rows = cast(KernelReadout, model.readout), train.sample_rows(MAX_EXAMPLES)
    by_batch = [
        readout.summarise(model.readout_input(batch)) for batch in train.sample(len(rows), EVAL_BATCH)
    ]
    order = np.random.default_rng(0).permutation(len(rows))  # so that the first examples are a sample
    rows, blocks = rows[order], [torch.cat(parts)[order] for parts in zip(*by_batch, strict=True)]
    if not all(block.isfinite().all() for block in blocks):
        raise RunError(f"the kernel head cannot be fitted: {blame_oversized(train) or 'responses overflow.'}")
    readout.set_examples(blocks)

    groups, loss = train.rows["group"].to_numpy()[rows], _loss_of(predictor, train.labels[rows])
    constant, targets = _constant_and_residuals(loss, len(rows), predictor.zoo.targets)

    count = min(len(rows), MAX_CROSS_VALIDATED)
    kernels = readout.kernels([block[:count] for block in blocks], count).unbind(2)
    errors = [ridge(kernel, targets[:count], groups[:count]).error for kernel in kernels]
    # The more examples there are, the more a small lead counts.
    readout.mixture = (
        (-2 * count**0.5 * torch.tensor(errors).clamp(min=1e-12).log()).softmax(0).to(readout.mean)
    )

    chunks = zip(*(block.split(256) for block in blocks), strict=True)
    gram = torch.cat([readout.kernels(list(chunk)) @ readout.mixture for chunk in chunks])
    fitted = ridge(gram, targets, groups)
    gain = _best_gain(loss, constant, fitted.held_out)
    readout.head.weight.copy_((gain * fitted.coefficients).T)
    readout.head.bias.copy_(constant + gain * fitted.coefficients.sum(0))


def ridge(gram: Tensor, targets: Tensor, groups: np.ndarray) -> Ridge:
    """Return the fit whose penalty cross-validates best. One is added to the kernel, for an intercept."""
    gram = gram.double().cpu()
    eigenvalues, vectors = torch.linalg.eigh((gram + gram.T) / 2 + 1)
    members = list(grouped(range(len(groups)), groups.__getitem__).values())
    sizes = set(map(len, members))
    by_size = [torch.tensor([rows for rows in members if len(rows) == size]) for size in sizes]
    fits = []
    for penalty in PENALTIES:
        scaled = vectors / (eigenvalues.clamp(min=0) + penalty)
        coefficients, residuals = scaled @ (vectors.T @ targets), torch.empty_like(targets)
        for rows in by_size:  # (groups, size)
            residuals[rows] = torch.linalg.solve(scaled[rows] @ vectors[rows].mT, coefficients[rows])
        fits.append(Ridge(float(residuals.square().mean()), coefficients, targets - residuals))
    return min(fits, key=lambda fit: fit.error)


def _loss_of(predictor: Predictor, labels: np.ndarray) -> Loss:
    values = torch.tensor(labels, dtype=torch.float64)
    scaled = (values - predictor.label_mean.cpu()) / predictor.label_scale.cpu()
    options = predictor.loss_options._replace(ranking_weight=0.0)
    return lambda raw: predictor.task.loss(raw, values, scaled, options)


def _constant_and_residuals(loss: Loss, count: int, outputs: int) -> tuple[Tensor, Tensor]:
    """Return the best (outputs,) constant, and the (count, outputs) way in which each example pulls at it."""
    constant = _minimise(lambda bias: loss(bias.expand(count, -1)), outputs)
    with torch.enable_grad():
        raw = constant.expand(count, -1).clone().requires_grad_()
        return constant, -count * torch.autograd.grad(loss(raw), raw)[0]


def _best_gain(loss: Loss, constant: Tensor, held_out: Tensor) -> Tensor:
    """Return each output's positive factor. A penalty keeps them alike, and finite if classes separate."""
    baseline = loss(constant.expand_as(held_out)).clamp(min=1e-300)

    def penalised(log_gain: Tensor) -> Tensor:
        penalty = 0.05 * log_gain.mean().square() + (log_gain - log_gain.mean()).square().sum()
        raw = constant + log_gain.clamp(max=10).exp() * held_out
        return loss(raw) / baseline + penalty / len(held_out)

    return _minimise(penalised, len(constant)).clamp(max=10).exp()


@torch.enable_grad()
def _minimise(function: Loss, size: int) -> Tensor:
    point = torch.zeros(size, dtype=torch.float64, requires_grad=True)
    optimiser = torch.optim.LBFGS([point], max_iter=30, tolerance_change=1e-14, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        value = function(point)
        value.backward()
        return value.detach()

    optimiser.step(evaluate)
    return point.detach()
