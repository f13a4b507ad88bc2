"""Weights and functions from traces, in float64, and how many probes the theory asks for."""

from hiddenprobe.recovery.attention import (
    AttentionLayer,
    AttentionRecovery,
    attention_bank,
    fit_attention_outputs,
    recover_attention,
    recover_head,
)
from hiddenprobe.recovery.mlp import LayerReport, MlpRecovery, recover_mlp
from hiddenprobe.recovery.mlp_fits import MlpFit, fit_mlp_outputs
from hiddenprobe.recovery.solving import RecoveryError

__all__ = [
    "AttentionLayer",
    "AttentionRecovery",
    "LayerReport",
    "MlpFit",
    "MlpRecovery",
    "RecoveryError",
    "attention_bank",
    "fit_attention_outputs",
    "fit_mlp_outputs",
    "recover_attention",
    "recover_head",
    "recover_mlp",
]
