import numpy as np

from hiddenprobe.methods.build import build_model
from hiddenprobe.methods.spec import resolve_method
from tests.support.zoos import batch_of, info_of, random_cnns


def test_features_are_numpys_statistics_of_the_unpadded_tensors():
    modules = random_cnns(0, 12)
    features = build_model(resolve_method("statnn", {"width": 4}), info_of(modules)).fixed_features(
        batch_of(modules, 100)
    )
    for module, row in zip(modules, features.numpy(), strict=True):
        expected = []
        for tensor in module.parameters():
            values = tensor.detach().numpy().ravel()
            variance = values.var(ddof=1) if len(values) > 1 else 0
            expected += [values.mean(), variance, *np.percentile(values, [0, 25, 50, 75, 100])]
        np.testing.assert_allclose(row, expected + [0] * (len(row) - len(expected)), atol=1e-12)
