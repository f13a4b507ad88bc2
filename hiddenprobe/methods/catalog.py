"""Every method that an experiment can name. Settings live apart from models, which import PyTorch."""

from hiddenprobe.methods import probing_settings as probing
from hiddenprobe.methods import weight_settings as weights
from hiddenprobe.methods.settings import MethodSettings

METHODS: dict[str, type[MethodSettings]] = {
    "hiddenprobe": probing.HiddenProbeSettings,
    "hiddenprobe-neurons": probing.NeuronSettings,
    "hiddenprobe-perprobe": probing.PerProbeSettings,
    "hiddenprobe-cnn": probing.CnnSettings,
    "hiddenprobe-transformer": probing.TransformerSettings,
    "probegen": probing.ProbeGenSettings,
    "probegen-transformer": probing.ProbeGenTransformerSettings,
    "vanilla": probing.VanillaSettings,
    "statnn": weights.StatNNSettings,
}
