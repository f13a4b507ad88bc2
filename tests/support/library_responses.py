"""What `transformers` and PEFT compute themselves, as a trace should have it."""

import numpy as np
import peft
import torch

from tests.support.tiny_models import TEXTS, tokenizer


def summary(logits):
    rows = []
    for row in logits.double().numpy():
        probabilities = np.exp(row) / np.exp(row).sum()
        highest = np.sort(np.log(probabilities))[::-1][:6]
        buckets = [probabilities[remainder::24].sum() for remainder in range(24)]
        rows.append([-(probabilities * np.log(probabilities)).sum(), row.std(ddof=1), *highest, *buckets])
    return torch.tensor(rows).float()


@torch.no_grad()
def expected(model):
    """Return the output and the hidden responses, from one padded batch with an attention mask."""
    batch = tokenizer()(TEXTS, padding=True, return_tensors="pt", return_token_type_ids=False)
    model.config.pad_token_id = 0
    result, mask = model(**batch, output_hidden_states=True), batch["attention_mask"][..., None]
    name = type(model.get_base_model() if isinstance(model, peft.PeftModel) else model).__name__

    def mean(states):
        return (states[:, -mask.shape[1] :].float() * mask).sum(1) / mask.sum(1)

    if name.endswith("MaskedLM"):
        output = summary(mean(result.logits))
    elif "LM" in name:
        output = summary(result.logits[:, -mask.shape[1] :][range(len(TEXTS)), mask.sum(1)[:, 0] - 1])
    else:
        output = result.logits if "Sequence" in name else mean(result.get("logits", result[0]))
    return output, torch.cat([mean(states) for states in result.hidden_states[1:]], 1).T


def assert_row(result, row, model, base=None, atol=2e-5):
    wanted = expected(model)
    if base:
        wanted = [own - of_base for own, of_base in zip(wanted, expected(base), strict=True)]
        assert wanted[1].abs().max() > 100 * atol
    torch.testing.assert_close(result.output[row], wanted[0], atol=atol, rtol=1e-4)
    torch.testing.assert_close(result.hidden[row, :, :, 0], wanted[1], atol=atol, rtol=1e-4)
