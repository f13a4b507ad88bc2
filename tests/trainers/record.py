"""Run each trainer at its defaults on a tiny task, and keep the folders that it leaves.

    pip install lightning keras keras-tuner
    python -m tests.trainers.record

Each run logs `checksum`, the sum of its weights at that moment. A test can so tell whether a checkpoint was
given the metrics of its own step, without trusting any reader.
"""

import os
import tarfile
import tempfile
from pathlib import Path

import torch
from torch import nn

ARCHIVE = Path(__file__).with_name("folders.tar.xz")
INPUTS = torch.randn(24, 4, generator=torch.Generator().manual_seed(0))
CLASSES = (INPUTS.sum(1) > 0).long()
ACTIVATIONS = {"relu": nn.ReLU, "elu": nn.ELU}


def network(width, activation="relu"):
    return nn.Sequential(nn.Linear(4, width), ACTIVATIONS[activation](), nn.Linear(width, 2))


def checksum(model):
    return sum(parameter.sum() for parameter in model.parameters()).item()


def lightning_runs():
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint
    from lightning.pytorch.loggers import CSVLogger

    class Classifier(lightning.LightningModule):
        def __init__(self, width, activation):
            super().__init__()
            self.save_hyperparameters()
            self.net = network(width, activation)

        def training_step(self, batch, index):
            loss = nn.functional.cross_entropy(self.net(batch[0]), batch[1])
            self.log("train_loss", loss, on_epoch=True)
            return loss

        def validation_step(self, batch, index):
            self.log("val_acc", (self.net(batch[0]).argmax(1) == batch[1]).float().mean())
            self.log("checksum", checksum(self))

        def test_step(self, batch, index):
            self.log("test_checksum", checksum(self))

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.3)

    loader = torch.utils.data.DataLoader(list(zip(INPUTS, CLASSES, strict=True)), batch_size=8)

    def fit(root, width, activation="relu", resume=None, **options):
        trainer = lightning.Trainer(**{"default_root_dir": root, "max_epochs": 3} | options)
        trainer.fit(Classifier(width, activation), loader, loader, ckpt_path=resume)
        return trainer

    def every_epoch():
        return {"callbacks": [ModelCheckpoint(save_top_k=-1, save_last=True)]}

    for run in range(12):
        fit("lightning", 3 + run % 4, list(ACTIVATIONS)[run % 2])
    first = fit("lightning-csv", 4, logger=CSVLogger("lightning-csv"), **every_epoch())
    resume = first.checkpoint_callback.best_model_path
    fit("lightning-csv", 4, resume=resume, max_epochs=5, logger=CSVLogger("lightning-csv"), **every_epoch())
    by_step = [ModelCheckpoint(filename="{step}", save_top_k=-1, every_n_train_steps=2)]
    fit("lightning-csv", 5, logger=CSVLogger("lightning-csv"), callbacks=by_step)
    best = [ModelCheckpoint(filename="best", monitor="checksum", mode="min")]
    tested = fit("lightning-csv", 6, logger=CSVLogger("lightning-csv"), callbacks=best, max_epochs=4)
    tested.test(dataloaders=loader, ckpt_path="best")


def transformers_runs():
    import transformers

    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=12, max_position_embeddings=8, **sizes)
    rows = [{"input_ids": torch.randint(12, (4,)), "labels": label} for label in CLASSES]

    def train(name, resume=None, **options):
        model = transformers.BertForSequenceClassification(config)
        options = {"eval_strategy": "epoch", "save_strategy": "epoch", "learning_rate": 0.01} | options
        trainer = transformers.Trainer(
            model,
            transformers.TrainingArguments(f"transformers/{name}", **options),
            train_dataset=rows,
            eval_dataset=rows,
            compute_metrics=lambda _: {
                "checksum": {"checksum": checksum(model)}
            },  # nested, as `evaluate` gives
        )
        trainer.train(resume)
        return trainer

    train("by-epoch").save_model()
    train("by-step", save_strategy="steps", save_steps=2, num_train_epochs=2)
    train("resumed", resume="transformers/by-epoch/checkpoint-3", num_train_epochs=2)


def tune_runs():
    import ray
    from ray import tune

    def trial(config):
        model = network(config["model"]["width"])
        optimiser = torch.optim.SGD(model.parameters(), 0.3)
        for epoch in range(4):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(INPUTS), CLASSES).backward()
            optimiser.step()
            with tempfile.TemporaryDirectory() as folder:
                torch.save((model.state_dict(), optimiser.state_dict()), f"{folder}/checkpoint.pt")
                checkpoint = tune.Checkpoint.from_directory(folder) if epoch % 2 else None
                tune.report({"checksum": checksum(model)}, checkpoint=checkpoint)

    def worker():
        model = network(3)
        for _ in range(3):
            model[0].bias.data += 1
            with tempfile.TemporaryDirectory() as folder:
                torch.save(model.state_dict(), f"{folder}/model.pt")
                ray.train.report({"checksum": checksum(model)}, ray.train.Checkpoint.from_directory(folder))

    import ray.train.torch

    ray.init("local", include_dashboard=False)
    space = {"model": {"width": tune.grid_search([3, 5])}}
    tune.Tuner(trial, param_space=space, run_config=tune.RunConfig("tune", os.getcwd())).fit()
    ray.train.torch.TorchTrainer(worker, run_config=ray.train.RunConfig("train", os.getcwd())).fit()


def keras_tuner_runs():
    os.environ["KERAS_BACKEND"] = "torch"
    import keras
    import keras_tuner

    class Checksum(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs):
            logs["checksum"] = float(sum(tensor.sum() for tensor in self.model.get_weights()))

    def build(choices):
        activation = choices.Choice("activation", ["relu", "selu", "softplus"])
        hidden = [keras.layers.Dense(5, activation) for _ in range(choices.Int("layers", 0, 3))]
        model = keras.Sequential([*hidden, keras.layers.Dense(2, "softmax")])
        model.compile("sgd", "sparse_categorical_crossentropy")
        return model

    tuner = keras_tuner.Hyperband(build, "val_loss", max_epochs=4, project_name="keras-tuner", seed=1)
    data = INPUTS.numpy(), CLASSES.numpy()
    tuner.search(*data, validation_data=data, callbacks=[Checksum()], verbose=0)


def main():
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(prefix="runs-") as folder:
        os.chdir(folder)
        for record in (lightning_runs, transformers_runs, keras_tuner_runs, tune_runs):
            record()
        with tarfile.open(ARCHIVE, "w:xz") as tar:
            for name in sorted(os.listdir()):
                tar.add(name)


if __name__ == "__main__":
    main()
