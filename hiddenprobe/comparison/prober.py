"""From sources to the responses that are compared."""

from collections.abc import Iterable
from numbers import Integral

from hiddenprobe.comparison.responses import Responses, check_probe_count, responses_in
from hiddenprobe.core.errors import InputError, RunError
from hiddenprobe.io.checkpoint import LoadedNetwork
from hiddenprobe.networks.architecture import Architecture
from hiddenprobe.networks.family import Bank
from hiddenprobe.networks.trace import Trace
from hiddenprobe.probes.banks import make_bank
from hiddenprobe.zoo.prober import Prober


class ResponseProber(Prober[Responses]):
    @property
    def runs_networks(self) -> bool:
        """With 0 probes, only weights are compared."""
        return not (isinstance(self.probes, Integral) and int(self.probes) == 0)

    def bank_for(self, architecture: Architecture) -> tuple[Bank, list[str]]:
        if isinstance(self.probes, Integral):
            check_probe_count(int(self.probes))
        # The thresholds of a comparison were chosen on noise.
        bank, warnings = make_bank(self.probes, architecture, self.config.input_range, smooth=False)
        check_probe_count(sum(map(len, bank.values())))
        return bank, warnings

    def rehearse(self, network: LoadedNetwork) -> list[str]:
        try:
            return super().rehearse(network)
        except (InputError, RunError):
            return []  # it fails again when it runs, and then its weights stand for it

    def keep(self, trace: Trace, networks: list[LoadedNetwork]) -> Iterable[Responses]:
        return responses_in(trace, [network.name for network in networks])

    def diverged(self, name: str) -> Responses:
        return Responses.diverged(name)
