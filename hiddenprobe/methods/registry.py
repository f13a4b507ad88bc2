"""Every method that an experiment can name. This imports only their settings, and so not PyTorch."""

from hiddenprobe.methods.probing.hiddenprobe.settings import HiddenProbeSettings
from hiddenprobe.methods.probing.hiddenprobe_cnn.settings import CnnSettings
from hiddenprobe.methods.probing.hiddenprobe_neurons.settings import NeuronSettings
from hiddenprobe.methods.probing.hiddenprobe_perprobe.settings import PerProbeSettings
from hiddenprobe.methods.probing.hiddenprobe_transformer.settings import TransformerSettings
from hiddenprobe.methods.probing.probegen.settings import ProbeGenSettings, VanillaSettings
from hiddenprobe.methods.probing.probegen_transformer.settings import ProbeGenTransformerSettings
from hiddenprobe.methods.probing.render.settings import RenderSettings
from hiddenprobe.methods.settings import MethodSettings
from hiddenprobe.methods.weights.dng.settings import DngSettings
from hiddenprobe.methods.weights.dws.settings import DwsSettings
from hiddenprobe.methods.weights.flat.settings import FlatSettings
from hiddenprobe.methods.weights.magep.settings import MagepSettings
from hiddenprobe.methods.weights.monomial.settings import MonomialQuasiSettings, MonomialSettings
from hiddenprobe.methods.weights.neural_graph.settings import NgGnnSettings, NgTSettings
from hiddenprobe.methods.weights.nfn.settings import HnpSettings, NfnSettings
from hiddenprobe.methods.weights.nft.settings import NftSettings
from hiddenprobe.methods.weights.probex.settings import MvProbeSettings, ProbeXSettings
from hiddenprobe.methods.weights.scalegmn.settings import ScaleGmnBSettings, ScaleGmnSettings
from hiddenprobe.methods.weights.sne.settings import SneSettings
from hiddenprobe.methods.weights.statnn.settings import StatNNSettings
from hiddenprobe.methods.weights.transformer_nfn.settings import (
    TransformerNfnLargeSettings,
    TransformerNfnQuasiSettings,
    TransformerNfnSettings,
)
from hiddenprobe.methods.weights.trees.settings import ForestSettings, LightGbmSettings, XgBoostSettings

METHODS: dict[str, type[MethodSettings]] = {
    "hiddenprobe": HiddenProbeSettings,
    "hiddenprobe-neurons": NeuronSettings,
    "hiddenprobe-perprobe": PerProbeSettings,
    "hiddenprobe-cnn": CnnSettings,
    "hiddenprobe-transformer": TransformerSettings,
    "probegen": ProbeGenSettings,
    "probegen-transformer": ProbeGenTransformerSettings,
    "vanilla": VanillaSettings,
    "render": RenderSettings,
    "mlp": FlatSettings,
    "statnn": StatNNSettings,
    "xgboost": XgBoostSettings,
    "lightgbm": LightGbmSettings,
    "random-forest": ForestSettings,
    "dws": DwsSettings,
    "nfn-np": NfnSettings,
    "nfn-hnp": HnpSettings,
    "nft": NftSettings,
    "ng-gnn": NgGnnSettings,
    "ng-t": NgTSettings,
    "scalegmn": ScaleGmnSettings,
    "scalegmn-b": ScaleGmnBSettings,
    "monomial-nfn": MonomialSettings,
    "monomial-nfn-quasi": MonomialQuasiSettings,
    "magep-nfn": MagepSettings,
    "dng": DngSettings,
    "transformer-nfn": TransformerNfnSettings,
    "transformer-nfn-large": TransformerNfnLargeSettings,
    "transformer-nfn-quasi": TransformerNfnQuasiSettings,
    "sne": SneSettings,
    "probex": ProbeXSettings,
    "mvprobe": MvProbeSettings,
}
