"""A folder's tokens are those of `transformers`, before and after it is saved."""

import json

import pytest

tokenizers = pytest.importorskip("tokenizers")

from graphflow.apps.files import InputError  # noqa: E402
from graphflow.apps.gpt2 import Checkpoint  # noqa: E402

END, TEXT = "<|endoftext|>", "Ab <x>ab<y><|endoftext|>"
VOCABULARY = {token: number for number, token in enumerate([END, "ab", "Ġ", *"Aab<>|xyendoft"])}
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
LISTED = {"17": {"content": "<y>", "special": True}, "18": {"content": "<x>", "lstrip": True}}
SETTINGS, ADDED, SPECIAL = "tokenizer_config.json", "added_tokens.json", "special_tokens_map.json"
#: Whether there is a tokenizer.json, which lowers case; other files; and the tokens, with the id of any that is added.
CASES = {
    "bare": (False, {}, f"A b Ġ < x > ab < y > {END}"),
    "added": (False, {ADDED: {"<y>": 18, "<x>": 17}}, f"A b Ġ 17 ab 18 {END}"),
    "added beside the whole": (True, {ADDED: {"<y>": 17}}, f"A b Ġ < x > ab 17 {END}"),
    "listed": (False, {SETTINGS: {"added_tokens_decoder": LISTED}, ADDED: {"Ab": 17}}, f"A b 18 ab 17 {END}"),
    "roles": (False, {SETTINGS: {"pad_token": "<x>", "bos_token": "<y>"}}, f"A b Ġ 18 ab 17 {END}"),
    "special": (
        False,
        {SPECIAL: {"additional_special_tokens": ["<y>"], "pad_token": {"content": "<x>", "lstrip": True}}},
        f"A b 17 ab 18 {END}",
    ),
    "prefix": (False, {SETTINGS: {"add_prefix_space": True}}, f"Ġ A b Ġ < x > ab < y > {END}"),
    "template": (False, {SETTINGS: {"add_bos_token": True}}, f"A b Ġ < x > ab < y > {END}"),
    "split": (True, {SETTINGS: {"split_special_tokens": True}}, f"A b Ġ < x > ab < y > {' '.join(END)}"),
    "rebuilt": (True, {}, f"A b Ġ < x > ab < y > {END}"),
    "as it stands": (True, {SETTINGS: PLAIN | {"add_prefix_space": True}}, f"ab Ġ < x > ab < y > {END}"),
}


@pytest.fixture(params=CASES)
def case(request, tmp_path):
    whole, files, tokens = CASES[request.param]
    (folder := tmp_path / "model").mkdir()
    tokenizer = tokenizers.ByteLevelBPETokenizer(VOCABULARY, [("a", "b")], lowercase=True)
    tokenizer.add_special_tokens([END])
    if whole:
        tokenizer.save(str(folder / "tokenizer.json"))
    else:
        tokenizer.save_model(str(folder))
    for name, contents in (files | {"config.json": {"model_type": "gpt2"}}).items():
        (folder / name).write_text(json.dumps(contents))
    return folder, [int(token) if token.isdigit() else VOCABULARY[token] for token in tokens.split()]


def saved(folder):
    """Copies in a new folder, and in one with another tokenizer's files."""
    new, used = folder.parent / "new", folder.parent / "used"
    used.mkdir()
    (used / ADDED).write_text('{"Ab": 17}')
    (used / SPECIAL).write_text('{"pad_token": "b"}')
    for place in new, used:
        Checkpoint(folder).save(place, {})
    return new, used


def test_tokens_survive_saving(case):
    folder, tokens = case
    assert [Checkpoint(place).encode(TEXT) for place in (folder, *saved(folder))] == [tokens] * 3


@pytest.mark.slow
def test_transformers_gives_the_same_tokens(case):
    load, (folder, tokens) = pytest.importorskip("transformers", "5").AutoTokenizer.from_pretrained, case
    theirs = load(folder)
    assert theirs(TEXT, add_special_tokens=False).input_ids == tokens
    assert Checkpoint(folder).decode(tokens) == theirs.decode(tokens)
    for place in saved(folder):
        assert load(place)(TEXT).input_ids == theirs(TEXT).input_ids


@pytest.mark.parametrize("name", ["tokenizer.json", "vocab.json"])
def test_an_id_far_beyond_the_vocabulary_is_refused(tmp_path, name):
    ids = VOCABULARY | {"far": 10**6}
    whole = {"model": {"type": "BPE", "vocab": ids, "merges": []}}
    (tmp_path / name).write_text(json.dumps(ids if name == "vocab.json" else whole))
    (tmp_path / "merges.txt").write_text("a b\n")
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}')
    with pytest.raises(InputError, match=f"{name} is damaged.* the id of 'far' is 1,000,000"):
        Checkpoint(tmp_path).encode(TEXT)
