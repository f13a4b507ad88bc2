"""Reading experiment files, and the messages for mistakes in them."""

from itertools import product

import numpy as np
import pytest
import torch

from pipeline.config import yaml_config
from pipeline.config.experiment import load
from pipeline.planning.plan import make_plan
from pipeline.planning.zoos import ZooNodes
from tests.support.commands import hiddenprobe
from tests.support.models import mlp


@pytest.mark.parametrize("name", yaml_config.packaged())
def test_every_packaged_experiment_plans_and_is_listed(name):
    needs_data = "data" in yaml_config.read(yaml_config.find(name))["zoo"]
    assert make_plan(load(name, ["zoo.data=null"] if needs_data else [])).nodes[-1].name == "report"
    assert name in hiddenprobe("list").out


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("fashion-inr", "fashion-inr-probes"),
        ("fashion-small-cnn", "fashion-small-cnn-probes"),
    ],
)
def test_experiments_on_one_zoo_share_it_and_the_fits_that_both_have(first, second):
    plans = [make_plan(load(name, ["zoo.data=null"])).nodes[:-1] for name in (first, second)]
    keys = {node.key for node in plans[1]}
    methods = {node.tags.get("method") for node in plans[1]} - {None}
    shared = [node for node in plans[0] if node.name == "pad" or node.tags.get("method") in methods]
    assert len(shared) > 2
    assert [node.name for node in shared if node.key not in keys] == []


@pytest.mark.parametrize(
    ("table", "other"),
    [
        *((f"digits-{zoo}", f"ablation-{zoo}") for zoo in ("inr", "small-cnn", "transformer")),
        ("digits-small-cnn", "baselines-small-cnn"),
        ("digits-transformer", "baselines-transformer"),
        ("quickstart", "baselines-mixed-cnn"),
        ("fashion-inr", "baselines-inr"),
    ],
)
def test_ablations_and_baselines_read_the_zoo_of_their_table(table, other):
    flags = ["zoo.data=null"] if table.startswith("fashion") else []
    assert make_plan(load(table, flags)).nodes[0].key == make_plan(load(other, flags)).nodes[0].key


def test_missing_images_are_named_with_where_to_get_them(tmp_path):
    flags = ["--set", f"zoo.data={tmp_path / 'fashion-mnist'}", "--root", tmp_path / "runs"]
    error = hiddenprobe("run", "fashion-inr", *flags, expect=2).err
    assert f"{tmp_path / 'fashion-mnist'} does not exist" in error
    assert "dataset-fashion-mnist" in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["train.epoch=3"], "train: unknown key 'epoch'. Did you mean 'epochs'?"),
        (["seed=[1]"], "Did you mean 'seeds'?"),
        (["zoo.rnus=9"], "zoo: unknown key 'rnus'. Did you mean 'runs'?"),
        (["zoo.name=build-wildpark"], "Did you mean 'build-wild-park'?"),
        (["methods.hidenprobe={}"], "unknown method 'hidenprobe'. Did you mean 'hiddenprobe'?"),
        (["methods.statnn.widht=3"], "methods.statnn: unknown key 'widht'. Did you mean 'width'?"),
        (["methods.statnn.size=smal"], "Did you mean 'small'?"),
        (["resources.trace.gpu=1"], "resources.trace: unknown key 'gpu'. Did you mean 'gpus'?"),
        (["probes.kind=lerned"], "Did you mean 'learned'?"),
        (["--only", "trian"], "unknown stage 'trian'. Did you mean 'train'?"),
        (["--from", "train", "--until", "pad"], "comes after"),
        (["--only", "pad", "--until", "pad"], "cannot go with"),
        (["--set", "epochs"], "key=value"),
        (["seeds.first=1"], "'seeds' has no keys"),
        (["seeds=[1, 1]"], "listed twice"),
        (["train.epochs=0"], "train.epochs: Input should be greater than 0"),
        (["train.epochs=yes"], "not a yes-or-no setting"),
        (["train.lr=.nan"], "train.lr"),
        (["methods={}"], "methods"),
        (["methods.ng-t.heads=7"], "multiple of heads"),
        (["methods.hiddenprobe-cached.probes=7"], "'probes' section"),
        (["probes.kind=file"], "go together"),
        (["probes={kind: file, file: /absent.npy}"], "probes.file: cannot read /absent.npy"),
        (["probes={kind: learned, method: statnn}"], "learns no probes"),
        (["probes={kind: learned, method: render}"], "learns no probes"),
        (["methods.render.probe_lr=0.1"], "unknown key 'probe_lr'"),
        (["methods.hiddenprobe.picture=8"], "set 'picture: 0'"),
        (["sweep={search: random, trials: 2, space: {picture: {integer: [2, 9]}}}"], "give it as a list"),
        (["sweep.space.rl=[1]"], "unknown setting 'rl'"),
        (["sweep.space.lr=[0.1, -1]"], "sweep (hiddenprobe).lr"),
        (["sweep.space.lr={uniform: [1, 2]}"], "needs 'trials'"),
        (["sweep.space.lr={log_unifrom: [1, 2]}"], "Did you mean 'log_uniform'?"),
        (["sweep.spaces.statn.lr=[1]"], "Did you mean 'statnn'?"),
        (["sweep.preset=papre"], "should be 'paper'"),
        (["study={setting: probes.cuont, values: [1, 2]}"], "Did you mean 'count'?"),
        (["transfer.other.name=build-inr"], "its family is mlp"),
        (["methods=[hiddenprobe-neurons]"], "These can: hiddenprobe,"),
        (["methods.probegen.match=hiddenprob"], "Did you mean 'hiddenprobe'?"),
        (["zoo.depth=[4, 2]"], "lowest, highest"),
        (["--root", "ftp://host/folder"], "kind of storage"),
        (["--root", "/tmp/ray/runtime_resources/working_dir_files/_ray_pkg_0/runs"], "unpacked copy"),
    ],
)
def test_a_mistake_exits_2_with_a_short_message(project, flags, message):
    error = project.run(*flags, expect=2).err
    assert message in error
    assert len(error.splitlines()) <= 3
    assert not project.root.exists()


def test_a_mistyped_experiment_gets_the_nearest_name():
    assert "Did you mean 'quickstart'?" in hiddenprobe("run", "quikstart", expect=2).err


BILLION_LAUGHS = "a0: &a0 [0]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "at least a 'zoo' section"),
        ("seeds: [0]", "zoo: Field required"),
        ("zoo: build-wild-park\nseeds: [0]\nseeds: [1]", "line 3: 'seeds' is given twice"),
        ("zoo:\n\tname: build-wild-park", "not tabs"),
        ("seeds:\u00a0[0]\nzoo: build-wild-park", "no-break space"),
        ("zoo: !!python/object/apply:os.getcwd []", "line 1"),
        pytest.param(BILLION_LAUGHS, "expands to over", id="aliases"),
        pytest.param("#" * 2**21, "the limit", id="huge"),
    ],
)
def test_a_bad_file_is_named(project, text, message):
    project.file.write_text(text)
    error = project.run(expect=2).err
    assert message in error
    assert "tiny.yaml" in error


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(project, encoding):
    expected = load(str(project.file))
    project.file.write_text(project.file.read_text(), encoding, newline="\r\n")
    assert load(str(project.file)) == expected


def test_settings_layer_from_defaults_to_a_methods_own(project):
    project.file.write_text(
        """
        zoo: build-wild-park
        train: {epochs: 7, lr: 1e-2}
        methods:
          statnn: {defaults: {width: 9, epochs: 99, clip: 3}, size: small, lr: 5e-1}
          probegen: {steps: 11}
          hiddenprobe:
        """
    )
    statnn, probegen, default = (method.settings for method in load(str(project.file)).setups()[None].methods)
    assert (statnn.clip, statnn.width, statnn.epochs, statnn.lr) == (3, 128, 7, 0.5)
    assert (probegen.epochs, probegen.steps, probegen.lr) == (None, 11, 0.01)
    assert (default.epochs, default.probes) == (7, 128)


def test_paths_are_relative_to_the_file_or_after_set_to_the_current_folder(project, monkeypatch):
    (project.folder / "elsewhere").mkdir()
    monkeypatch.chdir(project.folder / "elsewhere")
    project.file.write_text("{zoo: build-wild-park, probes: {kind: file, file: p.npy}}")
    assert load(str(project.file)).setups()[None].probes.file == project.folder / "p.npy"
    assert (
        load(str(project.file), ["probes.file=q.npy"]).setups()[None].probes.file
        == project.folder / "elsewhere/q.npy"
    )


def test_a_users_file_is_keyed_by_its_content_and_not_its_path(project):
    def key(name, value):
        np.save(project.folder / name, np.full((1, 1, 8, 8), value))
        return (
            make_plan(load(str(project.file), [f"probes={{kind: file, file: {project.folder / name}}}"]))
            .nodes[2]
            .key
        )

    assert key("a.npy", 0) == key("b.npy", 0) != key("b.npy", 1)


def test_a_sweep_plans_a_cache_for_every_capture_that_its_trials_read(project):
    project.file.write_text(
        """
        zoo: build-inr
        methods: [hiddenprobe-cached]
        sweep: {space: {picture: [0, 8, 28], layers: [null, [0]], width: [8, 16]}}
        """
    )
    (sweep,) = (node for node in make_plan(load(str(project.file))).nodes if node.stage.name == "sweep")
    planned = [node.config for node in sweep.inputs.values() if node.stage.name == "trace"]
    assert len(planned) == 4
    assert {(capture.site, capture.layers) for capture in planned} == set(
        product(["pre", "post"], [None, (0,)])
    )


@pytest.mark.parametrize(("inputs", "expected"), [(2, (28, 0.01, "pre")), (3, (25, 0.01, "pre"))])
def test_a_folder_gets_the_defaults_for_its_number_of_inputs(project, inputs, expected):
    for index in range(8):
        stray = index == 0
        torch.save(mlp(5 - inputs if stray else inputs, 4, 1).state_dict(), project.folder / f"{index}.pt")
    (project.folder / "labels.csv").write_text(
        "file,y\n" + "".join(f"{index}.pt,{index}\n" for index in range(8))
    )
    project.file.write_text(
        "zoo: {name: folder, source: ., labels: labels.csv, target: y, "
        "architecture: {family: mlp, activation: tanh}}"
    )
    settings = load(str(project.file)).setups(ZooNodes().properties)[None].methods[0].settings
    assert (settings.picture, settings.probe_lr, settings.capture().site) == expected
    assert "0.pt has inputs of shape" in project.run("--dry-run", expect=2).err
    torch.save(mlp(inputs, 4, 1).state_dict(), project.folder / "0.pt")
    flags = ["methods=[render]", "--dry-run"]
    assert ("2-D points" in project.run(*flags, expect=0 if inputs == 2 else 2).err) == (inputs != 2)
