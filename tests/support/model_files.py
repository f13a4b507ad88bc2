"""Read checkpoints, run what a reader found in an ONNX or Keras file, and damage such files."""

import random

import torch

from hiddenprobe.io.formats.opening import open_checkpoint
from hiddenprobe.io.state_dicts.selection import TensorSelection, select
from hiddenprobe.networks.batch import NetworkBatch
from hiddenprobe.networks.capture import Capture
from hiddenprobe.networks.forward import trace
from hiddenprobe.networks.registry import layout_of, network_from_state_dict, parse_config

LIMIT = 2**22


def read_state(file, limit):
    return select(open_checkpoint(file, limit), TensorSelection()).state_dict


def outputs_of(contents, inputs, **settings):
    config = parse_config({**contents.settings, **settings})
    architecture, weights = network_from_state_dict(contents.state_dict, config)
    networks = NetworkBatch.of([layout_of(architecture.model_dump_json())], [weights])
    probes = torch.as_tensor(inputs).float().reshape(len(inputs), *architecture.input_shape)
    return trace(networks, {"input": probes}, Capture()).output[0]


def damaged_copies(data, count):
    """Yield copies that are cut short, or have a few bytes changed."""
    generator = random.Random(0)
    for index in range(count):
        copy = bytearray(data if index % 5 else data[: generator.randrange(1, len(data))])
        for _ in range(generator.randint(1, 4)):
            copy[generator.randrange(len(copy))] = generator.randrange(256)
        yield bytes(copy)
