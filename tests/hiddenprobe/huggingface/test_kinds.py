"""Each usual kind of model gives its own library's numbers, and can be fitted and compared."""

import numpy as np
import peft
import pytest
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from torch.testing import assert_close

import hiddenprobe
from tests.support.library_responses import summary
from tests.support.tiny_models import TEXTS, new_model, nudged, save, save_adapter, tokenizer, traced

FAMILY = {"family": "huggingface"}
ENDED = [text.rstrip(".? ") + " ." for text in TEXTS]  # in BART's end token
DECODER_TOKENS = [10, 11, 12]


def saved(model_class, folder, seed=0):
    model = new_model(model_class, seed, num_labels=2 if "Question" in model_class else 3)
    save(model, folder)
    if model_class.startswith("Whisper"):
        transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=2).save_pretrained(folder)
    if model_class.startswith("Wav2Vec2"):
        transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return model


def each_input(folder, result):
    if "text" in result.probes:
        return [{"input_ids": torch.tensor([ids])} for ids in tokenizer()(ENDED)["input_ids"]]
    if "sounds" in result.probes:
        extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
        return [
            extractor(sound.numpy(), sampling_rate=16_000, return_tensors="pt")
            for sound in result.probes["sounds"]
        ]
    return [{"pixel_values": image[None]} for image in result.probes["input"]]


def means(*stacks):
    return torch.cat([states[0].mean(0) for stack in stacks for states in stack[1:]])


def span(result):
    both = torch.stack([result.start_logits[0], result.end_logits[0]], 1)
    return torch.cat([both.mean(0), both.amax(0), both[0]])


OUTPUTS = {
    "BertForQuestionAnswering": span,
    "BertForPreTraining": lambda result: torch.cat(
        [summary(result.prediction_logits.mean(1))[0], result.seq_relationship_logits[0]]
    ),
    "T5ForConditionalGeneration": lambda result: summary(result.logits[:, 0])[0],
    "T5EncoderModel": lambda result: result.last_hidden_state[0].mean(0),
    "T5Model": lambda result: result.last_hidden_state[0].mean(0),
    "BartForConditionalGeneration": lambda result: summary(result.logits[:, 0])[0],
    "BartForSequenceClassification": lambda result: result.logits[0],
    "WhisperForConditionalGeneration": lambda result: summary(result.logits[:, 0])[0],
    "Wav2Vec2ForCTC": lambda result: result.logits[0].mean(0),
    "Wav2Vec2ForSequenceClassification": lambda result: result.logits[0],
    "YolosForObjectDetection": lambda result: torch.cat([result.logits, result.pred_boxes], 2)[0].mean(0),
}


@torch.no_grad()
def expected(model, model_class, inputs):
    rows = []
    for arguments in inputs:
        if model_class.endswith(("Generation", "T5Model")):
            tokens = torch.tensor([[model.config.decoder_start_token_id, *DECODER_TOKENS]])
            arguments = {**arguments, "decoder_input_ids": tokens}
        result = model(**arguments, output_hidden_states=True)
        stacks = [
            result[name]
            for name in ("encoder_hidden_states", "decoder_hidden_states", "hidden_states")
            if name in result
        ]
        rows.append((OUTPUTS[model_class](result), means(*stacks)))
    return [torch.stack(column) for column in zip(*rows, strict=True)]


def probes_for(model):
    return ENDED if model.main_input_name == "input_ids" else 4


@pytest.mark.parametrize("model_class", OUTPUTS)
def test_a_trace_is_the_librarys_own(tmp_path, model_class):
    model = saved(model_class, tmp_path)
    result = traced([tmp_path], probes_for(model))
    output, hidden = expected(model, model_class, each_input(tmp_path, result))
    assert_close((result.output[0], result.hidden[0, ..., 0].T), (output, hidden), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("use_dora", [False, True])
@pytest.mark.parametrize(
    ("model_class", "task", "targets"),
    [
        ("BertForQuestionAnswering", "QUESTION_ANS", ["query"]),
        ("T5ForConditionalGeneration", "SEQ_2_SEQ_LM", ["q", "v"]),
        ("WhisperForConditionalGeneration", None, ["q_proj", "v_proj"]),
    ],
)
def test_their_adapters_differ_from_the_base_as_in_peft(tmp_path, model_class, task, targets, use_dora):
    base, folders = saved(model_class, tmp_path / "base"), [tmp_path / "1", tmp_path / "2"]
    configs = [
        peft.LoraConfig(r=rank, task_type=task, target_modules=targets, use_dora=use_dora) for rank in (1, 2)
    ]
    models = [save_adapter(base, tmp_path / "base", *pair) for pair in zip(configs, folders, strict=True)]
    result = traced(folders, probes_for(base))
    inputs = each_input(tmp_path / "base", result)
    for row, model in enumerate(models):
        own, of_base = (expected(each, model_class, inputs) for each in (model, base))
        assert_close(result.output[row], own[0] - of_base[0], atol=1e-4, rtol=1e-4)
        assert_close(result.hidden[row, ..., 0].T, own[1] - of_base[1], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    "model_class",
    [
        "BertForMultipleChoice",
        "T5ForConditionalGeneration",
        "BartForSequenceClassification",
        "WhisperForConditionalGeneration",
        "CLIPModel",
    ],
)
def test_with_no_probes_given_they_are_fitted_and_a_fine_tune_finds_its_parent(tmp_path, model_class):
    folders = [tmp_path / str(seed) for seed in range(3)]
    models = [saved(model_class, folder, seed) for seed, folder in enumerate(folders)]
    saved(model_class, tmp_path / "child")
    save(nudged(models[1], 1e-3), tmp_path / "child")
    assert hiddenprobe.compare([tmp_path / "child"], FAMILY, parents=folders, probes=32).parent[0] == 1
    predictor = hiddenprobe.fit(folders, [0, 1, 2], FAMILY, probes=4, split=["train"] * 3)
    assert np.argsort(predictor.predict(folders).values).tolist() == [0, 1, 2]


@torch.no_grad()
def test_both_towers_of_clip_are_observed(tmp_path):
    model = saved("CLIPModel", tmp_path / "a")
    model.text_model.encoder.layers[1].mlp.fc2.bias += 1
    result = traced([tmp_path / "a", save(model, tmp_path / "b")], 4)
    images = model.vision_model(result.probes["input"], output_hidden_states=True).hidden_states
    assert_close(result.hidden[0, :32, :, 0].T, torch.cat(images[1:], 2).mean(1))
    assert_close(result.hidden[1, 48:] - result.hidden[0, 48:], torch.ones(16, 4, 1))


def sentence_model(folder, pooling, dense, **settings):
    save(new_model("BertModel"), folder.with_name("bert"))
    steps = [modules.Transformer(str(folder.with_name("bert"))), modules.Pooling(16, pooling)]
    steps += [modules.Dense(16, 5), modules.Normalize()] if dense else []
    model = SentenceTransformer(modules=steps, device="cpu", **settings)
    model.save(str(folder), create_model_card=False)
    return model


def test_a_sentence_model_gives_what_encode_does_and_its_modules_are_no_models(tmp_path):
    (tmp_path / "runs").mkdir()
    models = {
        "a": sentence_model(tmp_path / "runs/a", "cls", dense=True),
        "b": sentence_model(tmp_path / "runs/b", "lasttoken", dense=False),
        "c": sentence_model(
            tmp_path / "runs/c", "max", False, prompts={"q": "a cat "}, default_prompt_name="q"
        ),
    }
    for name, model in models.items():
        assert_close(
            traced([tmp_path / "runs" / name]).output[0], model.encode(TEXTS, convert_to_tensor=True)
        )
    rows = hiddenprobe.compare(tmp_path / "runs", FAMILY, probes=TEXTS).networks.to_pylist()
    assert [row["duplicate_of"] for row in rows] == [None] * 4


def test_a_sentence_models_own_code_is_refused(tmp_path):
    sentence_model(tmp_path / "a", "mean", dense=False)
    file = tmp_path / "a/modules.json"
    file.write_text(file.read_text().replace("sentence_transformers", "custom", 1))
    with pytest.raises(hiddenprobe.InputError, match=r"modules.json has 'custom"):
        traced([tmp_path / "a"])


@torch.no_grad()
def test_a_timm_model_gives_its_own_logits(tmp_path):
    timm = pytest.importorskip("timm", reason="timm needs torchvision, which PyTorch's CPU build lacks")
    model = timm.create_model("test_resnet").eval()
    timm.models.save_for_hf(model, tmp_path, safe_serialization=True)
    result = traced([tmp_path], 2)
    assert_close(result.output[0], model(result.probes["input"]))
