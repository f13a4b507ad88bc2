"""Which class of `transformers` a folder is opened as, what that reads, and what kind of head it has."""

import inspect
from functools import cache
from typing import Any

import transformers
from transformers.models.auto import modeling_auto as auto

from hiddenprobe.core.errors import Unreadable
from hiddenprobe.networks.families.huggingface.architecture import Head

# The names of each head's classes, by model type.
CLASSES: list[tuple[Head, Any]] = [
    ("masked", auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES),
    ("causal", auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
    ("causal", auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES),
    ("causal", auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES),
    ("causal", auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES),
    ("classes", auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES),
    ("classes", auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES),
    ("classes", auto.MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING_NAMES),
    ("token classes", auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES),
    ("span", auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES),
    ("choice", auto.MODEL_FOR_MULTIPLE_CHOICE_MAPPING_NAMES),
    ("other", auto.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING_NAMES),
    ("none", auto.MODEL_MAPPING_NAMES),
]
# The same for each of PEFT's tasks.
CLASSES_BY_TASK = {
    "CAUSAL_LM": [auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES],
    "SEQ_2_SEQ_LM": [
        auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
        auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES,
        auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    ],
    "SEQ_CLS": [
        auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
        auto.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES,
        auto.MODEL_FOR_AUDIO_CLASSIFICATION_MAPPING_NAMES,
    ],
    "TOKEN_CLS": [auto.MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING_NAMES],
    "QUESTION_ANS": [auto.MODEL_FOR_QUESTION_ANSWERING_MAPPING_NAMES],
    "FEATURE_EXTRACTION": [auto.MODEL_MAPPING_NAMES],
}


def model_class(name: str) -> Any:
    """Return the model class of that name, or None. A folder's word never selects any other object."""
    found = getattr(transformers, name, None) if name.isidentifier() else None
    is_model = inspect.isclass(found) and issubclass(found, transformers.PreTrainedModel)
    return found if is_model else None


def saved_class(config: Any) -> str:
    """Return the class that wrote a folder. If transformers lacks it, return the nearest that it has."""
    stated = str(config.architectures[0]) if config.architectures else ""
    if stated and model_class(stated):
        return stated
    if config.model_type == "timm_wrapper":
        return "TimmWrapperForImageClassification" if config.num_labels else "TimmWrapperModel"
    # Classes that have been renamed, such as T5WithLMHeadModel.
    task = "SEQ_2_SEQ_LM" if config.is_encoder_decoder else "CAUSAL_LM"
    return class_for_task(task if "LMHead" in stated else "FEATURE_EXTRACTION", config)


def class_for_task(task: str, config: Any) -> str:
    for classes in CLASSES_BY_TASK.get(task, ()):
        if names := _names_in(classes, config):
            return names[0]
    raise Unreadable("other format", f"transformers has no {config.model_type} for the task {task!a}")


def head_of(class_name: str, config: Any) -> Head:
    matches = [head for head, classes in CLASSES if class_name in _names_in(classes, config)]
    head: Head = matches[0] if matches else "other"
    if head in ("causal", "masked") and has_decoder(class_name, config):
        return "seq2seq"
    return "none" if class_name.endswith("EncoderModel") and head == "other" else head


def has_decoder(class_name: str, config: Any) -> bool:
    """Return whether the model has a decoder that reads tokens of its own."""
    return bool(config.is_encoder_decoder) and "decoder_input_ids" in arguments_of(class_name)


def main_argument(model: Any) -> str:
    """Return the argument that probes are given as. A model of images and texts, like CLIP, takes images."""
    if type(model).__name__ in _names_in(
        auto.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING_NAMES, model.config
    ):
        return "pixel_values"
    names = model.main_input_name
    return names if isinstance(names, str) else names[0]


@cache
def arguments_of(class_name: str) -> frozenset[str]:
    return frozenset(inspect.signature(model_class(class_name).forward).parameters)


def _names_in(classes: Any, config: Any) -> tuple[str, ...]:
    names = classes.get(config.model_type, ())
    return (names,) if isinstance(names, str) else tuple(names)
