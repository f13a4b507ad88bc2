"""Recovering MLPs, and the paper's counts and counterexamples."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from hiddenprobe.core.errors import InputError
from hiddenprobe.networks.families.cnn.architecture import CnnArchitecture, Conv
from hiddenprobe.networks.families.mlp.architecture import Dense, MlpArchitecture, siren
from hiddenprobe.networks.families.transformer.architecture import NETWORKS
from hiddenprobe.recovery import RecoveryError, fit_mlp_outputs, recover_mlp, trials
from hiddenprobe.recovery.counts import probe_counts
from hiddenprobe.recovery.mlp_fits import respond
from tests.support.plain import PlainMlp


def architecture(activation, inputs, *widths, frequency=1):
    layers = [Dense(width=width, activation=activation) for width in widths[:-1]]
    return MlpArchitecture(input_shape=(inputs,), layers=layers, outputs=widths[-1], frequency=frequency)


def network(activation, *widths, seed=0, gain=1.5, **options):
    torch.manual_seed(seed)
    module = PlainMlp(architecture(activation, *widths, **options)).double().requires_grad_(False)
    for weight, bias in layers_of(module):
        weight.normal_(std=gain / weight.shape[1] ** 0.5)
        bias.normal_(std=0.3)
    return module


def layers_of(module):
    return [(layer.weight, layer.bias) for layer in (*module.layers, module.head)]


def recover(module, probes, site=1, **options):
    """Recover the module from its pre-activations (`site` 0) or its post-activations (1)."""
    outputs, hidden = module(probes)
    options = {"activation": module.architecture.layers[0].activation, "pre_activations": not site} | options
    return recover_mlp(probes, [pair[site] for pair in hidden], outputs=outputs, **options)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(("activation", "site"), [("tanh", 1), ("sigmoid", 1), ("gelu", 0), ("sine", 0)])
def test_one_more_probe_than_the_widest_input_recovers_the_weights(activation, site, seed):
    widths = np.random.default_rng(seed).integers(3, 10, size=4).tolist()
    module = network(activation, *widths, seed=seed, frequency=3)
    count = probe_counts(module.architecture)[1].probes
    assert count == max(widths[:-1]) + 1
    probes = torch.randn(count, widths[0], dtype=torch.float64)

    recovered = recover(module, probes, site, frequency=3)

    assert_close(recovered.layers, layers_of(module), rtol=0, atol=1e-8)
    assert [(report.rank, report.needed) for report in recovered.reports] == [
        (width + 1,) * 2 for width in widths[:-1]
    ]
    assert recovered.reports[0].condition == pytest.approx(np.linalg.cond(np.c_[probes, np.ones(count)]))
    with pytest.raises(RecoveryError, match=f"too few probes.* needs {count}, not {count - 1}"):
        recover(module, probes[1:], site)


@pytest.mark.parametrize(("activation", "site"), [("leaky_relu", 1), ("relu", 0)])
def test_piecewise_linear_networks_need_probes_on_both_sides_of_each_kink(activation, site):
    module = network(activation, 3, 6, 5, 2)
    recovered = recover(module, torch.randn(60, 3, dtype=torch.float64), site)
    assert_close(recovered.layers, layers_of(module), rtol=0, atol=1e-8)
    with pytest.raises(RecoveryError, match=r"layer 2: its inputs have rank [1-4], where 7"):
        recover(module, 1e-3 * torch.randn(60, 3, dtype=torch.float64), site)


def test_numpy_arrays_without_a_head_and_the_librarys_own_traces():
    module, probes = network("tanh", 2, 5, 4, 1), torch.randn(6, 2, dtype=torch.float64)
    responses, _ = respond(module.architecture, layers_of(module), probes)
    recovered = recover_mlp(probes.numpy(), [layer.numpy() for layer in responses], activation="tanh")
    assert_close(recovered.layers, layers_of(module)[:-1], rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("activation", "scale", "options", "message"),
    [
        ("relu", 1, {}, "relu is not injective"),
        ("sine", 1, {}, "sine is not injective"),
        ("tanh", 100, {}, "saturated"),
        ("sigmoid", 1, {"activation": "tanh"}, "Is the activation the right one"),
        ("tanh", 1, {"activation": "sigmoid"}, "outside the range of sigmoid"),
        ("tanh", 1, {"activation": "tan"}, "Did you mean 'tanh'"),
    ],
)
def test_it_says_why_rather_than_give_wrong_weights(activation, scale, options, message):
    module = network(activation, 3, 6, 5, 2)
    with pytest.raises(InputError, match=message):
        recover(module, scale * torch.randn(20, 3, dtype=torch.float64), **options)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-6), (torch.float32, 1e-2)])
def test_weights_are_within_the_tolerance_or_refused(dtype, tolerance):
    outcomes = []
    for seed, gain in enumerate(np.geomspace(0.01, 30, 120)):
        module = network("tanh", 2, 7, 6, 2, seed=seed, gain=gain).to(dtype)
        try:
            recovered = recover(module, torch.randn(8 + seed % 3, 2, dtype=dtype))
        except RecoveryError:
            outcomes.append(False)
            continue
        outcomes.append(True)
        for ours, theirs in zip(recovered.layers, layers_of(module), strict=True):
            ours, theirs = (torch.cat([weight, bias[:, None]], 1) for weight, bias in (ours, theirs))
            assert (ours - theirs).abs().max() < 3 * tolerance * theirs.abs().max()
    assert 15 < sum(outcomes) < 105


@pytest.mark.parametrize("width", [1, 2, 5, 8])
def test_with_one_probe_fewer_two_different_networks_have_one_trace(width):
    """Theorem 10, part 2: the head can gain any row that is orthogonal to all the probes' responses."""
    first, second = (network("tanh", 1, width, 1, gain=3) for _ in range(2))
    probes = torch.rand(width, 1, dtype=torch.float64) * 2 - 1
    ((_, responses),) = first(probes)[1]
    unseen = torch.linalg.svd(torch.cat([responses, torch.ones_like(probes)], 1)).Vh[-1]
    second.head.weight += unseen[:-1]
    second.head.bias += unseen[-1]
    assert_close(first(probes), second(probes), rtol=0, atol=1e-12)
    elsewhere = torch.linspace(-9, 9, 99, dtype=torch.float64)[:, None]
    assert (first(elsewhere)[0] - second(elsewhere)[0]).abs().max() > 1e-3


@pytest.mark.parametrize("count", [1, 2, 30, 1000])
def test_for_any_probes_two_different_relu_networks_agree_on_them(count):
    """Proposition 3: two hats of three neurons each, in the widest gap between the probes."""
    probes = torch.rand(count, 1, dtype=torch.float64, generator=torch.Generator().manual_seed(count))
    ends = [0, *sorted(probes.flatten().tolist()), 1]
    gap, start = max(zip(np.diff(ends), ends, strict=False))
    hats = []
    for left in (start, start + gap / 2):
        kinks = left + gap / 4 * np.arange(3)
        weights = [1, 1, 1, *-kinks, *(np.array([1, -2, 1]) * 4 / gap), 0]
        hats.append(PlainMlp(architecture("relu", 1, 3, 1)).load_flat(weights))
    assert_close(hats[0](probes)[0], hats[1](probes)[0], rtol=0, atol=1e-11)
    peak = torch.tensor([[start + gap / 4]], dtype=torch.float64)
    assert [hat(peak)[0].item() for hat in hats] == pytest.approx([1, 0], abs=1e-9)


def test_a_fit_to_the_outputs_agrees_on_few_probes_and_nowhere_else():
    module, probes = (
        network("tanh", 1, 4, 4, 1, gain=2),
        torch.linspace(-1, 1, 5, dtype=torch.float64)[:, None],
    )
    fit = fit_mlp_outputs(probes, module(probes)[0], [4, 4])
    student = PlainMlp(module.architecture).load_flat(
        torch.cat([tensor.flatten() for pair in fit.layers for tensor in pair])
    )
    assert fit.residual < 1e-10
    assert_close(student(probes)[0], module(probes)[0])
    assert (student(3 * probes)[0] - module(3 * probes)[0]).abs().max() > 1e-3


def test_the_sawtooth_has_sixteen_pieces_and_is_recovered_from_its_hidden_responses():
    recovered = trials.mlp_trial("relu", True, 128, 0)
    points, truth, _ = np.array(recovered.curves)
    np.testing.assert_allclose(truth[400:801:25], np.arange(17) % 2, atol=1e-12)
    assert (points[400], points[800]) == pytest.approx((-1, 1))
    assert recovered.error < 1e-12


def test_the_counts_of_each_theorem():
    def counts(network, **options):
        return [(count.theorem, count.probes, count.unmet) for count in probe_counts(network, **options)]

    # 33 parameters, 20 of them in the largest layer.
    assert counts(architecture("tanh", 1, 4, 4, 1))[:4] == [
        (1, 67, ""),
        (2, 5, ""),
        (5, None, "it is no attention stack"),
        (8, 54, ""),
    ]
    outputs = math.ceil(60 * (33 * 3 * math.log(48 * math.e * 3 * 9 * 10) + math.log(40)))
    hidden = math.ceil(60 * (33 * math.log(24 * math.e * 9 * 10) + math.log(40)))
    relu = counts(architecture("relu", 1, 4, 4, 1), epsilon=0.1, delta=0.05)
    assert relu[4:] == [(11, outputs, ""), (11, hidden, "")]
    assert {relu[row][2] for row in (0, 1, 3)} == {"it has relu"}
    assert counts(siren(1, 0))[:2] == [(1, 2371, ""), (2, 33, "it has sine")]
    assert counts(NETWORKS["mnist"])[2] == (5, 161, "it also has norms and feed-forward layers")
    layers = [Conv(width=1, kernel=1, activation="tanh", residual=residual) for residual in (None, None, 0)]
    skipping = counts(CnnArchitecture(input_shape=(1, 2, 2), layers=layers, outputs=1))
    assert (skipping[0], skipping[3]) == ((1, 17, ""), (8, 11, "it has residuals"))
