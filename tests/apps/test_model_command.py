"""`graphflow model`, on small random models."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")

import safetensors.torch  # noqa: E402
from support.command import invoke, launch  # noqa: E402
from support.tiny_models import OTHERS, WORDS, tiny, write_tiny  # noqa: E402

import graphflow as gf  # noqa: E402
from graphflow.apps import cli  # noqa: E402
from graphflow.apps.jobs import demands  # noqa: E402
from graphflow.apps.model import Checkpoint, checks, example_inputs  # noqa: E402
from graphflow.apps.model.inputs import described  # noqa: E402
from graphflow.host.frontends.engines import Compilation  # noqa: E402

LLAMA = "LlamaForCausalLM"
SEVEN_BILLION = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32}
SEVEN_BILLION |= {"num_attention_heads": 32, "num_key_value_heads": 32, "vocab_size": 32000}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    write_tiny(LLAMA, folder := tmp_path_factory.mktemp("llama"))
    return folder


@pytest.fixture
def run(monkeypatch, capsys, tmp_path, saved):
    """With a Llama in the folder `m`."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(saved, "m")

    def run(line, *more):
        capsys.readouterr()
        return invoke(cli.main, ["model", "--tiles", 4, *line.split(), *more], monkeypatch, capsys)

    return run


def configure(file="config.json", **changes):
    path = Path("m", file)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def reweigh(change):
    change(weights := safetensors.torch.load_file("m/model.safetensors"))
    safetensors.torch.save_file(weights, "m/model.safetensors", {"format": "pt"})


def test_an_estimate_needs_only_a_config_as_windows_saves_it(run):
    Path("bare").mkdir()
    Path("bare/config.json").write_text(Path("m/config.json").read_text(), encoding="utf-8-sig", newline="\r\n")
    report = run("bare --estimate --json --length 7 --batch 2 --profile p.json").json
    profile = gf.Profile.load("p.json")
    assert (report["class"], report["inputs"]) == (LLAMA, {"input_ids": [2, 7]})
    assert report["parameters"] == tiny(LLAMA).num_parameters()
    assert report["latency"] == profile.seconds == report["model"]["seconds"]
    assert report["share_of_peak"] == pytest.approx(profile.flops_per_second / profile.peak_flops_per_second)
    modules = {each["path"]: each for each in report["modules"]}
    for path, inside in ("model.layers.*", "model.layers."), ("model.layers.*.mlp", ".mlp"):
        cycles = sum(step.cycles.total for step in profile.steps if inside in step.scope)
        assert (modules[path]["copies"], modules[path]["cycles"]) == (2, cycles)


@pytest.mark.parametrize(
    "options", ["--length 4", pytest.param("--length 4 --micro-batches 3", marks=pytest.mark.slow)]
)
def test_it_takes_the_fewest_chips_in_few_builds(run, monkeypatch, options):
    configure(hidden_size=128, intermediate_size=256, num_hidden_layers=2)
    builds, move_to = [], Compilation.move_to
    monkeypatch.setattr(Compilation, "move_to", lambda self, target: builds.append(target) or move_to(self, target))
    line = f"m --estimate --bytes-per-tile 100000 {options}"
    chips = run(f"{line} --json").json["model"]["chips"]
    assert chips > 2 and len(builds) <= 3
    code, out, err = run(f"{line} --chips {chips - 1}")
    assert (code, out) == (1, "") and "--chips" in err


@pytest.mark.slow
def test_tiles_that_no_chips_make_up_for_are_refused_with_their_profile(run):
    code, out, err = run(
        "m --estimate --length 40 --profile p.json --bytes-per-tile", gf.Target.mk2().reserved_bytes + 99
    )
    assert (code, out) == (1, "") and "--bytes-per-tile" in err and not gf.Profile.load("p.json").fits


def test_a_model_that_is_plainly_too_large_is_refused_before_pytorch_is_imported(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(SEVEN_BILLION))
    script = "import sys; from graphflow.apps.cli import main\ntry: main()\nfinally: print('torch' in sys.modules)"
    code, out, err = launch(sys.executable, "-P", "-c", script, "model", tmp_path, "--estimate", "--chips", 2)
    assert (code, out) == (1, "False\n") and "needs at least 29 chips" in err


@pytest.mark.slow
@pytest.mark.parametrize("kind", demands._IN_A_PERCEPTRON)
def test_the_bytes_that_a_config_proves_are_never_too_many(kind):
    config = transformers.AutoConfig.for_model(kind)
    with torch.device("meta"):
        weights = transformers.AutoModel.from_config(config).num_parameters()
    assert 0.8 * weights < demands.of_config(config.to_dict(), 1).on_tiles <= weights


def own_code():
    Path("m/own.py").write_text("open('ran', 'w').close()")
    configure(model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})


def pickled():
    torch.save(safetensors.torch.load_file("m/model.safetensors"), "m/pytorch_model.bin")
    Path("m/model.safetensors").unlink()


def pickled_shard():
    pickled()
    Path("m/model.safetensors.index.json").write_text('{"weight_map": {"lm_head.weight": "pytorch_model.bin"}}')


def with_a_bom():
    path = Path("m/tokenizer_config.json")
    path.write_text(path.read_text(), encoding="utf-8-sig")


POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n"
GENERATION, VIT = "generation_config.json", {"model_type": "vit", "architectures": None}
FAULTS = {
    "config.json is empty": ("m", lambda: Path("m/config.json").write_text("\n")),
    "nested too deeply": ("m", lambda: configure(extra=json.loads('{"a":' * 500 + "1" + "}" * 500))),
    "n_layer over 10,000": ("m", lambda: configure(model_type="gpt2", n_layer=10**9)),
    "model.safetensors is only a Git LFS pointer": ("m", lambda: Path("m/model.safetensors").write_text(POINTER)),
    "tokenizer.json is damaged": ("m --prompt w1", lambda: Path("m/tokenizer.json").write_text('{"added')),
    "id of 'w1' is 1,000,000": ("m --prompt w1", lambda: configure("tokenizer.json", model={"vocab": {"w1": 10**6}})),
    "tokenizer_config.json starts with a BOM": ("m --prompt w1", with_a_bom),
    "pixel_values cannot have the shape": ("m", lambda: configure(**VIT, image_size=-32)),
    "cannot have the shape .*--batch": ("m --batch 2000000000 --length 2000000000", lambda: configure(**VIT)),
    "config of LlamaForCausalLM is damaged": ("m --prompt w1", lambda: configure(sliding_window="wide")),
    "eos_token_id is 'x'": ("m --prompt w1", lambda: configure(GENERATION, eos_token_id="x")),
    "repetition_penalty is 'x'": ("m --prompt w1", lambda: configure(GENERATION, repetition_penalty="x")),
    "is a file": ("m/config.json", str),
    "has no config.json": ("m", lambda: Path("m/config.json").unlink()),
    "is damaged": ("m", lambda: Path("m/config.json").write_text('{"model_type": "lla')),
    "should hold a JSON object": ("m", lambda: Path("m/config.json").write_text("[]")),
    "has no model_type": ("m", lambda: configure(model_type=None)),
    "'novel' model, which transformers": ("m", lambda: configure(model_type="novel")),
    "config.json of m cannot be used": ("m", lambda: configure(hidden_size="wide")),
    "needs code of its own": ("m", own_code),
    "reads only safetensors": ("m", pickled),
    "names pytorch_model.bin": ("m", pickled_shard),
    "is quantized": ("m", lambda: configure(quantization_config={"bits": 4})),
    "Merge the adapter": ("m", lambda: Path("m/adapter_config.json").write_text("{}")),
    "weights of m cannot be used": ("m", lambda: Path("m/model.safetensors").write_bytes(b"cut short")),
    "lack 1 tensor .* lm_head.weight": ("m", lambda: reweigh(lambda weights: weights.pop("lm_head.weight"))),
    r"as \[16, 24\], and its config.json calls for \[16, 32\]": ("m", lambda: configure(intermediate_size=32)),
    "at most 40 tokens": ("m --length 41", str),
    "It does not fit": ("m --batch 2000000000 --chips 1", str),
    "prompt is empty": ("m --prompt=", str),
    "has no tokenizer": ("m --prompt w1", lambda: Path("m/tokenizer.json").unlink()),
    "model has only 9": ("m --prompt w20", lambda: configure(vocab_size=9)),
    "only a causal language model": ("m --prompt w1", lambda: configure(model_type="bert", architectures=None)),
}


@pytest.mark.parametrize("words", FAULTS)
def test_bad_input_is_named(run, words):
    line, spoil = FAULTS[words]
    spoil()
    code, out, err = run(line)
    assert (code, out, err.count("\n")) == (1, "", 1) and not Path("ran").exists()
    assert re.match(f"Error: .*{words}", err)


@pytest.mark.parametrize(
    "options",
    ["--tokens 3", "--prompt a --batch 2", "--batch 5 --micro-batches 2", "--estimate --verify", "--length 0"],
)
def test_bad_options_are_refused(run, options):
    assert run(f"m {options}")[:2] == (2, "")


def test_settings_that_name_other_code_or_files_are_not_heeded(run):
    Path("m/own.py").write_text("open('ran', 'w').close()")
    Path("m/adapter_model.bin").write_text("not read")
    configure(auto_map={"AutoModel": "own.Model"}, attn_implementation="own", transformers_weights="adapter_model.bin")
    with pytest.warns(UserWarning, match="code of its own, which is not run"):
        model = Checkpoint("m").load()
    assert torch.equal(model.lm_head.weight, tiny(LLAMA).lm_head.weight) and not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("ViTForImageClassification", {"pixel_values": [2, 3, 12, 12]}),
        ("WhisperForConditionalGeneration", {"input_features": [2, 5, 18], "decoder_input_ids": [2, 7]}),
        ("Wav2Vec2ForCTC", {"input_values": [2, 16000]}),
        ("CLIPModel", {"input_ids": [2, 40], "pixel_values": [2, 3, 12, 12]}),
    ],
)
def test_the_input_is_seeded_and_suits_the_model(name, shapes):
    inputs = example_inputs(model := tiny(name), 2)
    assert described(inputs) == shapes
    torch.testing.assert_close(model(**inputs)[0], model(**example_inputs(model, 2))[0])


@pytest.mark.slow
@pytest.mark.parametrize("name", [*OTHERS, "MixtralForCausalLM"])
def test_each_kind_of_model_is_estimated_as_it_was_saved(run, name):
    write_tiny(name, "own")
    report = run("own --json --estimate " + {"Res": "--length 33", "Wav": "--length 400"}.get(name[:3], "")).json
    assert report["class"] == name and report["model"]["flops"] > 0


@pytest.mark.slow
def test_a_run_gives_pytorchs_values_in_the_cycles_of_its_estimate(run):
    report = run("m --length 5 --json --verify").json
    assert report["verified"]
    assert report["latency"] == pytest.approx(run("m --length 5 --json --estimate").json["latency"], rel=0.01)


@pytest.mark.slow
def test_a_pipeline_reports_its_throughput(run):
    line = "m --length 5 --batch 6 --micro-batches 3 --chips 2"
    report = run(f"{line} --verify --json").json
    pipeline = report["pipeline"]
    assert [stage["chips"] for stage in pipeline["stages"]] == [[0], [1]]
    assert report["latency"] < pipeline["seconds"] == pytest.approx(6 / pipeline["throughput"])
    assert report["result"] == {"outputs": {"logits": [6, 5, len(WORDS)]}}
    assert all(word in run(f"{line} --estimate").out for word in ("Fits", "Latency", "Throughput", "the slowest"))


@pytest.mark.slow
def test_text_comes_before_the_report_and_ends_with_the_context(run):
    configure(max_position_embeddings=6)
    wanted = tiny(LLAMA).generate(torch.tensor([[3, 4]]), max_new_tokens=5, do_sample=False)[0].tolist()
    code, out, err = run("m --tokens 9 --verify --prompt", "w3 w4")
    assert code == 0 and out.startswith(" ".join(WORDS[token] for token in wanted) + "\n")
    assert "5 new tokens after 2, verified" in out and "context of 6 was full" in err
    ran, estimated = (run(f"m --json {how} --prompt", "w3 w4").json for how in ("", "--estimate"))
    assert ran["result"]["tokens"] == wanted[2:]
    assert ran["latency"] == pytest.approx(estimated["latency"], rel=0.01)


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 0.01), (torch.bfloat16, 0.5)])
def test_verifying_finds_a_wrong_value(dtype, error):
    inputs = example_inputs(model := tiny(LLAMA).to(dtype), 1, 3)
    with torch.no_grad():
        output = model(**inputs)
        assert checks.output_mismatch(model, inputs, output) is None
        output.logits[0, 1, 2] += error * output.logits.abs().max()
    assert "logits is off by" in checks.output_mismatch(model.to(dtype), inputs, output)
