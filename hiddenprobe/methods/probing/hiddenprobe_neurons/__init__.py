"""HiddenProbe's neuron-token form for INRs."""
