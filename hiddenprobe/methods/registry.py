"""Every method that an experiment can name. Settings live apart from models, which import PyTorch."""

from hiddenprobe.methods.probing import settings as probing
from hiddenprobe.methods.settings import MethodSettings
from hiddenprobe.methods.weights import settings as weights

METHODS: dict[str, type[MethodSettings]] = {
    "hiddenprobe": probing.HiddenProbeSettings,
    "hiddenprobe-neurons": probing.NeuronSettings,
    "hiddenprobe-perprobe": probing.PerProbeSettings,
    "hiddenprobe-cnn": probing.CnnSettings,
    "hiddenprobe-transformer": probing.TransformerSettings,
    "probegen": probing.ProbeGenSettings,
    "probegen-transformer": probing.ProbeGenTransformerSettings,
    "vanilla": probing.VanillaSettings,
    "render": probing.RenderSettings,
    "mlp": weights.FlatSettings,
    "statnn": weights.StatNNSettings,
    "xgboost": weights.XgBoostSettings,
    "lightgbm": weights.LightGbmSettings,
    "random-forest": weights.ForestSettings,
    "dws": weights.DwsSettings,
    "nfn-np": weights.NfnSettings,
    "nfn-hnp": weights.HnpSettings,
    "nft": weights.NftSettings,
    "ng-gnn": weights.NgGnnSettings,
    "ng-t": weights.NgTSettings,
    "scalegmn": weights.ScaleGmnSettings,
    "scalegmn-b": weights.ScaleGmnBSettings,
    "monomial-nfn": weights.MonomialSettings,
    "magep-nfn": weights.MagepSettings,
    "dng": weights.DngSettings,
    "transformer-nfn": weights.TransformerNfnSettings,
    "probex": weights.ProbeXSettings,
    "mvprobe": weights.MvProbeSettings,
}

# In the paper's tables, but with no specification to build them from.
MISSING = ("SNE", "Monomial-NFN Quasi", "Transformer-NFN Quasi")
